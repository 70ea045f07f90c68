#include "checker/calls/job.hpp"

#include <algorithm>
#include <array>

#include "core/base/text.hpp"

namespace shardcheck::traces {
namespace {

constexpr int64_t greatest_count = int64_t{1} << 61;

}  // namespace

bool Terms::operator<(const Terms& other) const {
  const auto fields = [](const Terms& of) {
    return std::tie(of.input_count, of.output_count, of.root, of.counts_may_differ, of.kind,
                    of.dtype, of.op, of.sent, of.received);
  };
  return fields(*this) < fields(other);
}

std::string to_string(const Terms& terms) {
  std::string words = terms.kind.empty() ? "a call" : terms.kind;
  if (terms.kind == "barrier") return words;
  const int64_t count = terms.input_count == not_known ? terms.output_count : terms.input_count;
  if (count != not_known) {
    words += text(" of {} {}", count, terms.dtype.empty() ? "elements" : terms.dtype);
  } else if (!terms.dtype.empty()) {
    words += " of " + terms.dtype;
  }
  if (terms.output_count != not_known && terms.output_count != count)
    words += text(" into {}", terms.output_count);
  if (!terms.op.empty()) words += ", op=" + terms.op;
  if (terms.root != not_known) words += text(", root={}", terms.root);
  return words;
}

const TracedCall* Member::find(int64_t sequence) const {
  const auto found = std::ranges::lower_bound(calls, sequence, {}, &TracedCall::sequence);
  return found != calls.end() && found->sequence == sequence ? &*found : nullptr;
}

std::vector<int> Group::ranks() const {
  std::vector<int> all = absent;
  for (const Member& member : members) all.push_back(member.rank);
  std::ranges::sort(all);
  return all;
}

std::string describe(const Job& job, const TracedCall& call) {
  const Site& site = job.sites[call.site];
  return to_string(job.terms[call.terms]) +
         (site.file.empty() ? "" : text(" ({}:{})", site.file, site.line));
}

int64_t capped_product(int64_t a, int64_t b) {
  return b != 0 && a > greatest_count / b ? greatest_count : a * b;
}

int64_t capped_sum(int64_t a, int64_t b) {
  return std::min(std::min(a, greatest_count) + std::min(b, greatest_count), greatest_count);
}

std::string kind_named(std::string_view name) {
  // A longer spelling comes before any that it contains.
  static constexpr std::array<std::pair<std::string_view, std::string_view>, 11> spellings{
      {{"barrier", "barrier"},
       {"allreduce", "all_reduce"},
       {"allgather", "all_gather"},
       {"reducescatter", "reduce_scatter"},
       {"alltoall", "all_to_all"},
       {"broadcast", "broadcast"},
       {"reduce", "reduce"},
       {"gather", "gather"},
       {"scatter", "scatter"},
       {"send", "send"},
       {"recv", "recv"}}};
  std::string letters = lower_case(name);
  std::erase(letters, '_');
  for (const auto& [spelling, kind] : spellings) {
    if (letters.find(spelling) != std::string::npos) return std::string(kind);
  }
  return lower_case(name);
}

bool has_own_counts(std::string_view kind) {
  return kind == "all_to_all" || kind == "gather" || kind == "scatter";
}

}  // namespace shardcheck::traces
