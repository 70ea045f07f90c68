// The part of LogReader that reads what PyTorch's watchdog says.
#include <algorithm>

#include "checker/importers/logs/log_reader.hpp"
#include "core/base/text.hpp"

namespace shardcheck::traces {
namespace {

CallTerms terms_of_work(std::string_view work) {
  const std::string_view name = leading_word(after(work, "OpType="));
  CallTerms terms{.kind = pytorch_kind(name),
                  .buffers = {if_known(number_after(work, "NumelIn=")),
                              if_known(number_after(work, "NumelOut="))}};
  // A transfer's number says nothing of its peer, and a batch of transfers has no size.
  terms.counts_may_differ = terms.info().has_own_counts || terms.is_transfer();
  if (is_coalesced(terms) && terms.buffers.input == 0) terms.buffers.input.reset();
  // An all-to-all of lists gives the sizes of one tensor of each, which need not add up.
  if (terms.counts_may_differ || !terms.buffers.input) terms.buffers.output.reset();
  return terms;
}

// Before a group's first call, the number is -1.
int64_t work_number(std::string_view words) {
  return after(words, "work: ").starts_with("-1") ? 0 : number_after(words, "work: ");
}

// From `ID 0 PG GUID 0(default_pg) Rank 1]`, `0 (default_pg) Rank 7]` or `1 Rank 0]`.
void read_group(std::string_view tag, WatchdogLine& line) {
  const std::string_view guid = leading_word(after(tag, "GUID "));
  const std::string_view name =
      guid.empty() ? leading_word(tag.starts_with("ID ") ? tag.substr(3) : tag) : guid;
  const std::string_view description = leading_word(after(tag, "("));
  line.is_world = name == "0" || description == "default_pg";
  line.is_group_name_local = guid.empty() && !line.is_world;
  line.group = line.is_world ? "group 0 (default_pg)" : text("group {}", name);
  line.group_rank = number_after(tag, "Rank ");
}

}  // namespace

void LogReader::read_watchdog(std::string_view line) {
  // Ranks that time out together often write into one line.
  while (log_.watchdog.size() < 2 * Account::most_processes) {
    const size_t work = line.find("WorkNCCL(");
    const size_t mark = std::min(work, line.find("ast enqueued"));
    if (mark == nowhere) return;
    const std::string_view before = line.substr(0, mark);
    line.remove_prefix(mark + 1);
    WatchdogLine said{.moment = moment_, .global_rank = last_rank_prefix(before)};
    const size_t tag = before.rfind("[PG ");
    if (mark == work) {
      if (!has(before, "timeout") && !has(line, "timed out")) continue;
      // The line may be torn, so a field counts only with its comma.
      std::string_view fields = line.substr(0, std::min(line.find("Timeout("), line.find('[')));
      fields = fields.substr(0, fields.rfind(',') + 1);
      said.failed = std::max<int64_t>(number_after(fields, "SeqNum="), 0);
      if (said.failed > 0) said.terms = log_.terms.number(terms_of_work(fields));
      const size_t own = before.rfind("[Rank ");
      if (tag != nowhere) read_group(before.substr(tag + 4, before.find(']', tag) - tag - 4), said);
      if (own != nowhere) said.group_rank = number_after(before.substr(own), "[Rank ");
    } else {
      if (tag == nowhere) continue;
      read_group(before.substr(tag + 4, before.find(']', tag) - tag - 4), said);
      said.failed = number_after_any(before.substr(tag),
                                     {"at work: ", "at NCCL work: ", "at work sequence id: "});
      said.last_enqueued = work_number(line);
      said.last_completed = work_number(after(line, "ast completed"));
      said.is_dump_signal =
          has_any(before.substr(tag), {"dump signal", "timeout signal", "global timeout"});
      said.is_own_signal = said.is_dump_signal && has(before.substr(tag), "this local rank");
    }
    if (said.group_rank >= most_ranks) continue;
    said.source_line = log_.lines.number(here());
    log_.watchdog.push_back(std::move(said));
  }
}

}  // namespace shardcheck::traces
