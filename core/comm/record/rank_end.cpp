#include "core/comm/record/rank_end.hpp"

#include "core/comm/record/field.hpp"

namespace shardcheck {
namespace {

RankEnd::How reason_for_stopping(const std::string& word) {
  if (word == "raised") return RankEnd::How::raised;
  if (word == "died") return RankEnd::How::died;
  if (word == "unsupported") return RankEnd::How::unsupported;
  if (word == "timed_out") return RankEnd::How::timed_out;
  throw InputError("`how` must be raised, died, unsupported or timed_out");
}

}  // namespace

RankEnd read_rank_end(const Field& line) {
  RankEnd end{.how = line["event"].word() == "end" ? RankEnd::How::finished
                                                   : reason_for_stopping(line["how"].word()),
              .message = line["message"].word_or(""),
              .lost_peer = line["lost_peer"].flag_or(false)};
  if (line["unrecorded"]) {
    for (const Field& what : line["unrecorded"].items()) end.unrecorded.push_back(what.word());
  }
  return end;
}

}  // namespace shardcheck
