#include "checker/plan/rank_classes.hpp"

#include <algorithm>

#include "checker/plan/call_hash.hpp"

namespace shardcheck {

std::set<std::string> shown_terms(const CallTerms& terms) {
  const KindInfo& info = terms.info();
  if (!info.has_data || !terms.dtype) return {};
  std::string words = to_string(*terms.dtype);
  if (info.reduces && terms.op) words += ", op=" + to_string(*terms.op);
  if (info.root != RootMeaning::none && !info.is_transfer && terms.root)
    words += text(", {}={}", info.root == RootMeaning::distance ? "by" : "root", *terms.root);
  return {words};
}

void add_call(RankClass& ranks, CallTotal call) {
  CallHash order(ranks.order);
  order.add_text(call.op + " " + call.serves + "\n");
  ranks.order = order.value();
  call.serves = with_numbers_as_stars(call.serves);
  const auto like =
      std::find_if(ranks.calls.rbegin(), ranks.calls.rend(), [&](const CallTotal& row) {
        return row.serves == call.serves && row.op == call.op && row.phase == call.phase &&
               row.cause == call.cause;
      });
  if (like == ranks.calls.rend()) return ranks.calls.push_back(std::move(call));
  like->count += call.count;
  like->bytes += call.bytes;
  like->terms.merge(call.terms);
}

RankClass class_of(const ProgramSummary& program, const Result& result) {
  RankClass ranks{program.ranks, program.bytes_sent, program.memory.peak};
  ranks.terms_hash = program.terms_hash;
  for (const ListedOp& op : program.ops) {
    if (!op.call) continue;
    const Origin& origin = result.plan.origins[op.origin];
    add_call(ranks, {.phase = std::string(to_string(origin.phase)),
                     .op = op_label(op, result),
                     .serves = origin.serves,
                     .cause = cause_of(op),
                     .bytes = double(op.bytes),
                     .terms = shown_terms(
                         {.kind = *op.call, .dtype = op.dtype, .op = op.op, .root = op.peer})});
  }
  return ranks;
}

std::vector<RankClass> rank_classes(const Result& result) {
  std::vector<RankClass> classes = result.plan.recorded_classes;
  for (const ProgramSummary& program : result.plan.programs)
    classes.push_back(class_of(program, result));
  return classes;
}

std::string class_name(const std::vector<int>& ranks, const Mesh& mesh) {
  if (int(ranks.size()) == mesh.rank_count() && ranks.size() > 1)
    return text("all {} ranks", ranks.size());
  std::vector<std::string> terms;
  size_t selected = 1;
  for (int axis = 0; axis < mesh.axis_count(); ++axis) {
    std::vector<int> coordinates;
    for (const int rank : ranks) insert_sorted(coordinates, mesh.coordinate(rank, axis));
    selected *= coordinates.size();
    if (int(coordinates.size()) == mesh.size(axis)) continue;
    const std::string ranges = rank_ranges(coordinates);
    terms.push_back(text("{}={}", mesh.name(axis), ranges.substr(ranges.find(' ') + 1)));
  }
  return selected == ranks.size() && !terms.empty() ? join(terms, " ") : rank_ranges(ranks);
}

std::string cause_of(const ListedOp& op) {
  return (op.written ? "written by hand" : op.reason) +
         std::string(op.stream > 0 ? " (second stream)" : "");
}

}  // namespace shardcheck
