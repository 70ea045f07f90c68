// With TORCH_DISTRIBUTED_DEBUG=DETAIL, the ranks compare a fingerprint of each collective before
// they make it. Each logs its own at the level INFO, and raises an error if another's differs.
#include "checker/importers/account/reader.hpp"

namespace shardcheck::traces {
namespace {

constexpr std::string_view fingerprint_mark = "CollectiveFingerPrint(";

// From `Rank 2 is running collective: CollectiveFingerPrint(SequenceNumber=1, OpType=ALLREDUCE,
// TensorShape=[3, 4], TensorDtypes=Float, TensorDeviceTypes=TensorOptions(... device=cpu ...)))`.
std::optional<Fingerprint> first_fingerprint(std::string_view words) {
  const size_t start = words.find(fingerprint_mark);
  const size_t rank = start == nowhere ? nowhere : words.substr(0, start).rfind("Rank ");
  if (rank == nowhere) return std::nullopt;
  std::string_view fields = words.substr(start + fingerprint_mark.size());
  fields = fields.substr(0, fields.find(fingerprint_mark));
  const std::string_view name = leading_word(after(fields, "OpType=")).substr(0, 100);
  const std::string_view rest = after(fields, "OpType=").substr(name.size());
  // A line that is cut would seem to differ from the others.
  if (name.empty() || !(rest.starts_with(')') || rest.empty() || has(rest, "TensorDeviceTypes=")))
    return std::nullopt;
  Fingerprint found{rank_after(words.substr(rank), "Rank "), number_after(fields, "Number="),
                    lower_case(name)};
  if (rest.starts_with(',')) {
    const std::string_view shape = after(rest.substr(0, rest.find(", TensorDtypes=")), "Shape=");
    found.call += text(" of {} {}", shape.substr(0, 200),
                       leading_word(after(rest, "TensorDtypes=")).substr(0, 100));
    if (has(rest, "device=cpu")) found.call += " on the CPU";
  }
  return found.group_rank == not_known ? std::nullopt : std::optional(found);
}

class FingerprintReader final : public FormatReader {
 public:
  using FormatReader::FormatReader;

  std::vector<std::string_view> marks() const override { return {fingerprint_mark}; }

  bool read(LogLine& line) override {
    const std::optional<Fingerprint> own = first_fingerprint(line.body);
    if (has(line.body, "] Running collective: ")) {
      if (own && has(line.body, ")")) read_running(line, *own);
    } else if (own && has(line.body, "Detected mismatch") &&
               account_.mismatches.size() < Account::most_processes) {
      account_.mismatches.push_back(
          {line.speaker, line.quote(), *own, first_fingerprint(after(line.body, ", but "))});
    }
    return false;
  }

 private:
  // The line names no group. With several, a rank's numbers jump about, or it has another's place.
  void read_running(const LogLine& line, const Fingerprint& own) {
    auto& lasts = account_.last_fingerprints;
    const auto last = lasts.find(own.group_rank);
    has_several_groups_ = has_several_groups_ || own.sequence == not_known ||
                          (line.speaker.rank != not_known && line.speaker.rank != own.group_rank) ||
                          (last != lasts.end() && last->second.own.sequence >= own.sequence);
    if (has_several_groups_) return lasts.clear();
    if (lasts.size() < Account::most_processes)
      lasts.insert_or_assign(own.group_rank, FingerprintLine{line.speaker, line.quote(), own});
  }

  bool has_several_groups_ = false;
};

}  // namespace

Reader fingerprint_reader(Account& account) { return std::make_unique<FingerprintReader>(account); }

}  // namespace shardcheck::traces
