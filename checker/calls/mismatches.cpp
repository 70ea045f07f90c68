#include "checker/calls/mismatches.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <span>

#include "checker/calls/wording.hpp"
#include "core/base/text.hpp"

namespace shardcheck::traces {
namespace {

using MemberCalls = std::vector<MemberCall>;

// Matching calls, sorted into those that agree with each other.
class Camps {
 public:
  template <class Agree>
  Camps(const MemberCalls& calls, const Agree& agree) {
    for (const MemberCall& call : calls) {
      const auto camp = std::ranges::find_if(camps_, [&](const MemberCalls& alike) {
        return alike[0].call->terms == call.call->terms || agree(alike[0], call);
      });
      camp == camps_.end() ? camps_.push_back({call}) : camp->push_back(call);
    }
    std::ranges::stable_sort(camps_, {}, [](const MemberCalls& camp) { return camp.size(); });
  }

  /// The smallest comes first.
  const std::vector<MemberCalls>& all() const { return camps_; }

  bool has_majority() const {
    return camps_.size() > 1 && camps_.back().size() > camps_[camps_.size() - 2].size();
  }

  /// Of every camp but a majority, ascending.
  std::vector<int> other_ranks() const {
    std::vector<int> ranks;
    for (size_t i = 0; i + (has_majority() ? 1 : 0) < camps_.size(); ++i) {
      for (const MemberCall& call : camps_[i]) ranks.push_back(call.rank);
    }
    std::ranges::sort(ranks);
    return ranks;
  }

 private:
  std::vector<MemberCalls> camps_;
};

Finding mismatch_about(const Wording& wording, const MemberCall& blamed, CallTerm term,
                       bool in_parts) {
  Finding finding = wording.finding_about(blamed, FindingKind::mismatch);
  finding.headline = wording.disagreement(blamed, term);
  const Fault fault =
      in_parts ? Fault::other_parts : fault_in(term, wording.terms(blamed).is_transfer());
  // A call of another kind stands where some rank has left one out.
  finding.fix =
      wording.advice(term == CallTerm::kind ? wording.cause_of_lack(blamed, fault) : fault);
  return finding;
}

void add_call_lines(Finding& finding, const Wording& wording, const MemberCalls& calls) {
  RankWords words;
  words.reserve(calls.size());
  for (const MemberCall& call : calls) words.emplace_back(call.rank, wording.describe(call));
  wording.add_rank_lines(finding, words, "calls", "call");
}

class MismatchSearch {
 public:
  MismatchSearch(const Wording& wording, const TracedGroup& group)
      : wording_(wording), group_(group) {}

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
      calls_.clear();
      for (const int64_t sequence = heap[0].first; !heap.empty() && heap[0].first == sequence;) {
        const size_t member = heap[0].second;
        std::ranges::pop_heap(heap, std::greater{});
        heap.pop_back();
        const TracedMember& own = group_.members[member];
        calls_.push_back({&group_, own.rank, &own.calls[next[member] - 1]});
        advance(member);
      }
      if (calls_.size() < 2) continue;
      if (group_.role == GroupRole::calls && calls_[0].rank != calls_[1].rank) ++compared;
      std::optional<Finding> finding = unlike_terms();
      if (!finding) finding = unlike_parts();
      if (finding) return std::pair(calls_[0].call->moment, std::move(*finding));
    }
    return std::nullopt;
  }

 private:
  const CallTerms& terms(const MemberCall& call) const { return wording_.terms(call); }

  std::optional<Finding> unlike_terms() const {
    MemberCalls known = calls_;
    std::erase_if(known, [&](const MemberCall& call) { return !terms(call).kind; });
    const Camps camps(known, [&](const MemberCall& a, const MemberCall& b) {
      return !first_difference(terms(a), terms(b));
    });
    if (camps.all().size() < 2) return std::nullopt;
    const MemberCall& blamed = camps.all()[0][0];
    const CallTerm term = first_difference(terms(blamed), terms(camps.all().back()[0])).value();
    Finding finding = mismatch_about(wording_, blamed, term, /*in_parts=*/false);
    MemberCalls fewest_first;
    for (const MemberCalls& camp : camps.all())
      fewest_first.insert(fewest_first.end(), camp.begin(), camp.end());
    add_call_lines(finding, wording_, fewest_first);
    if (camps.has_majority()) {
      finding.ranks = camps.other_ranks();
    } else {
      finding.details.emplace_back("No side is in the majority, so no rank is blamed.");
    }
    wording_.add_cause(finding, blamed, camps.all().back()[0]);
    return finding;
  }

  // Each member of an all_to_all has counts of its own, but what is sent must be what is received.
  std::optional<Finding> unlike_parts() const {
    const size_t size = calls_.size();
    const KindInfo& info = terms(calls_[0]).info();
    if (!info.splits_operand || !info.joins_result || !group_.is_complete ||
        size != group_.members.size() + group_.absent.size()) {
      return std::nullopt;
    }
    int64_t sent = 0;
    int64_t received = 0;
    std::vector<Arrival> with_parts;
    for (const MemberCall& call : calls_) {
      const CallTerms& own = terms(call);
      if (!own.buffers.input || !own.buffers.output) return std::nullopt;
      sent = capped_sum(sent, *own.buffers.input);
      received = capped_sum(received, *own.buffers.output);
      if (own.sent.size() == size && own.received.size() == size)
        with_parts.push_back({.rank = call.rank, .terms = &own});
    }
    if (const auto pair =
            with_parts.size() == size ? find_unequal_part(with_parts) : std::nullopt) {
      const MemberCall& sender = calls_[pair->first];
      const MemberCall& receiver = calls_[pair->second];
      return unequal(receiver, text("Rank {} sends {} to rank {}, which expects {}.", sender.rank,
                                    counted(terms(sender).sent[pair->second], "element"),
                                    receiver.rank, terms(receiver).received[pair->first]));
    }
    if (sent == received) return std::nullopt;
    return unequal(calls_[0], text("Together they send {}, and expect {}.",
                                   counted(sent, "element"), received));
  }

  Finding unequal(const MemberCall& blamed, std::string evidence) const {
    Finding finding = mismatch_about(wording_, blamed, CallTerm::count, /*in_parts=*/true);
    add_call_lines(finding, wording_, calls_);
    finding.details.push_back(std::move(evidence));
    return finding;
  }

  const Wording& wording_;
  const TracedGroup& group_;
  MemberCalls calls_;  // Those of one sequence number.
};

}  // namespace

Matching find_mismatches(const Wording& wording) {
  constexpr size_t most_findings = 16;  // Each holds the text of the file that it points to.
  Matching matching;
  std::multimap<int64_t, Finding> by_moment;
  for (const TracedGroup& group : wording.trace().groups) {
    if (group.role == GroupRole::connection) continue;
    if (auto found = MismatchSearch(wording, group).run(matching.compared))
      by_moment.insert(std::move(*found));
    if (by_moment.size() > most_findings) by_moment.erase(std::prev(by_moment.end()));
  }
  for (auto& [moment, finding] : by_moment) matching.findings.push_back(std::move(finding));
  return matching;
}

Finding explain_mismatch(const PlanWording& wording, const Mismatch& mismatch) {
  const TracedGroup& group = wording.trace().groups[mismatch.group];
  MemberCalls calls;
  for (const TracedMember& member : group.members)
    calls.push_back({&group, member.rank, member.find(mismatch.sequence)});
  // A camp is what a reader can tell apart: a send is not its receive, and parts are not shown.
  const Camps camps(calls, [&](const MemberCall& a, const MemberCall& b) {
    const CallTerms& one = wording.terms(a);
    const CallTerms& other = wording.terms(b);
    // The counts alone settle most pairs, and copy nothing.
    return one.count == other.count && one.essentials() == other.essentials();
  });
  // An inserted call is right by construction, so a written one is the place to look.
  const auto written = std::ranges::find_if(
      camps.all(), [&](const MemberCalls& camp) { return wording.is_written(camp[0]); });
  const MemberCall& blamed = (written == camps.all().end() ? camps.all()[0] : *written)[0];
  const Disagreement& pair = mismatch.disagreement;
  Finding finding = mismatch_about(wording, blamed, pair.term, pair.in_parts);
  finding.ranks = camps.other_ranks();
  if (pair.in_parts) {
    finding.details.push_back(
        text("What rank {0} sends to rank {1} is not what rank {1} expects from rank {0}.",
             calls[pair.first].rank, calls[pair.second].rank));
  }
  add_call_lines(finding, wording, calls);
  return finding;
}

}  // namespace shardcheck::traces
