#include "checker/calls/mismatches.hpp"

#include <algorithm>
#include <optional>

#include "checker/calls/wording.hpp"
#include "core/base/text.hpp"

namespace shardcheck::traces {
namespace {

struct Arrival {
  int rank;
  const TracedCall* call;
};

struct Difference {
  const char* term;
  const char* fix;
};

template <class Value>
bool differ(const Value& a, const Value& b, const Value& unknown) {
  return a != b && a != unknown && b != unknown;
}

std::optional<Difference> difference(const Terms& a, const Terms& b) {
  const bool are_transfers = a.is_transfer() && b.is_transfer();
  if (!are_transfers && differ(a.kind, b.kind, {}))
    return {{"kind", "Make every rank of the group make the same calls in the same order."}};
  if (a.kind == "barrier") return std::nullopt;
  if (differ(a.dtype, b.dtype, {})) return {{"type", "Cast the tensor to one type on every rank."}};
  if (!a.counts_may_differ && (a.sent != b.sent || a.received != b.received ||
                               differ(a.input_count, b.input_count, not_known) ||
                               differ(a.output_count, b.output_count, not_known))) {
    return {{"count", are_transfers ? "Receive into a tensor of the size that is sent."
                                    : "If these are one call, pad the tensor to one size on every "
                                      "rank. If not, some rank has skipped or reordered a call."}};
  }
  if (differ(a.op, b.op, {})) return {{"op", "Give every rank the same reduction."}};
  if (differ(a.root, b.root, not_known)) return {{"root", "Give every rank the same root."}};
  return std::nullopt;
}

class GroupMatcher {
 public:
  GroupMatcher(const Job& job, const Group& group) : job_(job), group_(group) {}

  /// The first mismatch, and its moment.
  std::optional<std::pair<int64_t, Finding>> run(int64_t& compared) {
    // A heap, as members' windows may overlap little or not at all.
    using Cursor = std::pair<int64_t, size_t>;
    std::vector<Cursor> heap;
    std::vector<size_t> next(group_.members.size());
    const auto advance = [&](size_t member) {
      const std::vector<TracedCall>& calls = group_.members[member].calls;
      if (next[member] == calls.size()) return;
      heap.emplace_back(calls[next[member]++].sequence, member);
      std::ranges::push_heap(heap, std::greater{});
    };
    for (size_t member = 0; member < next.size(); ++member) advance(member);
    while (!heap.empty()) {
      arrivals_.clear();
      for (const int64_t sequence = heap[0].first; !heap.empty() && heap[0].first == sequence;) {
        const size_t member = heap[0].second;
        std::ranges::pop_heap(heap, std::greater{});
        heap.pop_back();
        arrivals_.push_back(
            {group_.members[member].rank, &group_.members[member].calls[next[member] - 1]});
        advance(member);
      }
      if (arrivals_.size() < 2) continue;
      ++compared;
      std::optional<Finding> finding = unlike_terms();
      if (!finding) finding = unlike_parts();
      if (finding) return std::pair(arrivals_[0].call->moment, std::move(*finding));
    }
    return std::nullopt;
  }

 private:
  const Terms& terms(const Arrival& arrival) const { return job_.terms[arrival.call->terms]; }

  Finding about(const Arrival& blamed, std::string_view term) const {
    Finding finding = finding_about(job_, group_, *blamed.call, FindingKind::mismatch);
    finding.headline =
        text("the ranks disagree in {} at {}", term, call_name(group_, blamed.call->sequence));
    return finding;
  }

  std::string call_lines(const std::vector<Arrival>& arrivals) const {
    std::vector<std::pair<int, std::string>> words;
    words.reserve(arrivals.size());
    for (const Arrival& arrival : arrivals) {
      // Each rank's call is on a line of its own in a log, which would keep them from merging.
      words.emplace_back(arrival.rank, job_.source == "log" ? to_string(terms(arrival))
                                                            : describe(job_, *arrival.call));
    }
    return rank_lines(words, "calls", "call");
  }

  std::optional<Finding> unlike_terms() const {
    std::vector<std::vector<Arrival>> camps;
    for (const Arrival& arrival : arrivals_) {
      if (terms(arrival).kind.empty()) continue;
      const auto camp = std::ranges::find_if(camps, [&](const std::vector<Arrival>& alike) {
        return alike[0].call->terms == arrival.call->terms ||
               !difference(terms(alike[0]), terms(arrival));
      });
      if (camp == camps.end()) {
        camps.push_back({arrival});
      } else {
        camp->push_back(arrival);
      }
    }
    if (camps.size() < 2) return std::nullopt;
    std::ranges::stable_sort(camps, {}, [](const auto& camp) { return camp.size(); });
    const Difference first = difference(terms(camps[0][0]), terms(camps.back()[0])).value();
    Finding finding = about(camps[0][0], first.term);
    finding.fix = first.fix;
    std::vector<Arrival> fewest_first;
    for (const auto& camp : camps)
      fewest_first.insert(fewest_first.end(), camp.begin(), camp.end());
    finding.headline += call_lines(fewest_first);
    if (camps.back().size() == camps[camps.size() - 2].size()) {
      finding.headline += "\nNo side is in the majority, so no rank is blamed.";
      return finding;
    }
    fewest_first.resize(fewest_first.size() - camps.back().size());
    for (const Arrival& arrival : fewest_first) finding.ranks.push_back(arrival.rank);
    std::ranges::sort(finding.ranks);
    return finding;
  }

  // Each member of an all_to_all has counts of its own, but what is sent must be what is received.
  std::optional<Finding> unlike_parts() const {
    const size_t size = arrivals_.size();
    if (terms(arrivals_[0]).kind != "all_to_all" || !group_.is_complete ||
        size != group_.members.size() + group_.absent.size()) {
      return std::nullopt;
    }
    int64_t sent = 0;
    int64_t received = 0;
    bool has_parts = true;
    for (const Arrival& arrival : arrivals_) {
      const Terms& own = terms(arrival);
      if (own.input_count == not_known || own.output_count == not_known) return std::nullopt;
      sent = capped_sum(sent, own.input_count);
      received = capped_sum(received, own.output_count);
      has_parts = has_parts && own.sent.size() == size && own.received.size() == size;
    }
    for (size_t from = 0; has_parts && from < size; ++from) {
      for (size_t to = 0; to < size; ++to) {
        const int64_t given = terms(arrivals_[from]).sent[to];
        const int64_t expected = terms(arrivals_[to]).received[from];
        if (given == expected) continue;
        return unequal(arrivals_[to],
                       text("Rank {} sends {} to rank {}, which expects {}.", arrivals_[from].rank,
                            counted(given, "element"), arrivals_[to].rank, expected));
      }
    }
    if (sent == received) return std::nullopt;
    return unequal(arrivals_[0], text("Together they send {}, and expect {}.",
                                      counted(sent, "element"), received));
  }

  Finding unequal(const Arrival& blamed, const std::string& evidence) const {
    Finding finding = about(blamed, "count");
    finding.headline += call_lines(arrivals_) + "\n" + evidence;
    finding.fix = "Make each rank's output splits what the others' input splits give it.";
    return finding;
  }

  const Job& job_;
  const Group& group_;
  std::vector<Arrival> arrivals_;
};

}  // namespace

Matching find_mismatches(const Job& job) {
  constexpr size_t most_findings = 16;  // Each holds the text of the file that it points to.
  Matching matching;
  std::multimap<int64_t, Finding> by_moment;
  for (const Group& group : job.groups) {
    if (auto found = GroupMatcher(job, group).run(matching.compared))
      by_moment.insert(std::move(*found));
    if (by_moment.size() > most_findings) by_moment.erase(std::prev(by_moment.end()));
  }
  for (auto& [moment, finding] : by_moment) matching.findings.push_back(std::move(finding));
  return matching;
}

}  // namespace shardcheck::traces
