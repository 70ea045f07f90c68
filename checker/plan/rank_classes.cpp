#include "checker/plan/rank_classes.hpp"

#include <algorithm>

namespace shardcheck {

void add_call(RankClass& ranks, CallTotal call) {
  // FNV-1a, which is the same in every build.
  for (const char letter : call.op + " " + call.serves + "\n")
    ranks.order = (ranks.order ^ uint8_t(letter)) * 0x01000193;
  std::vector<std::string> parts = split(call.serves, '.');
  const auto is_number = [](const std::string& part) {
    return !part.empty() && part.find_first_not_of("0123456789") == std::string::npos;
  };
  std::ranges::replace_if(parts, is_number, "*");
  call.serves = join(parts, ".");
  const auto like =
      std::find_if(ranks.calls.rbegin(), ranks.calls.rend(), [&](const CallTotal& row) {
        return row.serves == call.serves && row.op == call.op && row.phase == call.phase &&
               row.cause == call.cause;
      });
  if (like == ranks.calls.rend()) return ranks.calls.push_back(std::move(call));
  like->count += call.count;
  like->bytes += call.bytes;
}

RankClass class_of(const ProgramSummary& program, const Result& result) {
  RankClass ranks{program.ranks, program.bytes_sent, program.memory.peak};
  for (const ListedOp& op : program.ops) {
    if (!op.call) continue;
    const Origin& origin = result.plan.origins[op.origin];
    add_call(ranks, {.phase = std::string(to_string(origin.phase)),
                     .op = op_label(op, result),
                     .serves = origin.serves,
                     .cause = cause_of(op),
                     .bytes = double(op.bytes)});
  }
  return ranks;
}

std::vector<RankClass> rank_classes(const Result& result) {
  std::vector<RankClass> classes = result.plan.recorded_classes;
  for (const ProgramSummary& program : result.plan.programs)
    classes.push_back(class_of(program, result));
  return classes;
}

std::string cause_of(const ListedOp& op) {
  return (op.written ? "written by hand" : op.reason) +
         std::string(op.stream > 0 ? " (second stream)" : "");
}

}  // namespace shardcheck
