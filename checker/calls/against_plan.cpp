#include "checker/calls/against_plan.hpp"

#include <algorithm>
#include <deque>
#include <limits>
#include <map>
#include <set>
#include <utility>

#include "checker/calls/job_spelling.hpp"
#include "checker/calls/wording.hpp"
#include "core/base/text.hpp"
#include "core/program/call_log.hpp"

namespace shardcheck::traces {
namespace {

// A group's ranks, ascending, or a channel's sender and receiver. The job may have several groups
// of the same ranks where the plan has one.
struct GroupKey {
  bool is_collective = true;
  std::vector<int> ranks;
  auto operator<=>(const GroupKey&) const = default;
};

using PlannedCalls = std::vector<RecordedCall>;

// One step's calls of `rank` that involve others. A bucket is one call, as frameworks flatten it.
std::map<GroupKey, PlannedCalls> by_group(PlannedCalls calls, int rank) {
  std::map<GroupKey, PlannedCalls> groups;
  std::map<const std::vector<int>*, PlannedCalls*> of_members;
  bool in_bucket = false;
  for (RecordedCall& call : calls) {
    if (call.group->size() == 1) continue;
    const bool continues_bucket =
        std::exchange(in_bucket, call.batched_with_next && !call.is_transfer());
    if (call.is_transfer()) {
      if (call.peer != rank)
        groups[{.is_collective = false, .ranks = call.matched_ranks(rank)}].push_back(
            std::move(call));
      continue;
    }
    PlannedCalls*& own = of_members[call.group.get()];
    if (!own) {
      GroupKey key{.ranks = *call.group};
      std::ranges::sort(key.ranks);
      own = &groups[key];
    }
    if (continues_bucket && !own->empty() && own->back().terms.kind == call.terms.kind) {
      own->back().terms.add_to_bucket(call.terms);
    } else {
      own->push_back(std::move(call));
    }
  }
  return groups;
}

bool takes_sizes_from_data(const MeshProgram& plan) {
  return std::ranges::any_of(plan.distinct, [](const Program& program) {
    return std::ranges::any_of(program.instructions, [](const Instruction& one) {
      return one.call() && one.call()->planned_rows;
    });
  });
}

class PlanCheck {
 public:
  PlanCheck(Trace& trace, const MeshProgram& plan, const PlanAllowances& allowances)
      : trace_(trace),
        wording_(trace),
        plan_(plan),
        logger_(plan),
        spelling_(trace, allowances.may_count_bytes),
        may_stop_short_(allowances.may_stop_short) {}

  std::optional<Finding> run() {
    if (trace_.rank_count > plan_.mesh.rank_count() ||
        (trace_.doubts.empty() && trace_.rank_count < plan_.mesh.rank_count())) {
      Finding finding{FindingKind::sequence,
                      text("the job has {}, and the plan {}", counted(trace_.rank_count, "rank"),
                           plan_.mesh.rank_count())};
      finding.fix = "Give the spec the job's mesh, with --set mesh.AXIS=SIZE.";
      return finding;
    }
    if (trace_.source == TraceSource::log && takes_sizes_from_data(plan_)) {
      trace_.doubts.emplace_back(
          "the plan has all-to-alls whose sizes come from data. A log shows them as any number of "
          "transfers, "
          "so it cannot be held against the plan; dumps can");
      return std::nullopt;
    }
    std::map<int, std::map<GroupKey, Seen>> seen_of_rank;
    for (const int rank : trace_.ranks_seen) seen_of_rank[rank];
    for (const TracedGroup& group : trace_.groups) gather(group, seen_of_rank);
    for (auto& [rank, seen] : seen_of_rank) {
      check_rank(rank, seen);
    }
    if (start_up_calls_ > 0) {
      trace_.notes.push_back(text("up to {} of a group, such as broadcasts, are taken as start-up",
                                  counted(start_up_calls_, "first call")));
    }
    if (lookalikes_ > 0) {
      trace_.notes.push_back(
          text("up to {} of a group are taken as barriers or as DDP's rebuilding "
               "of its buckets, which a log does not name",
               counted(lookalikes_, "call")));
    }
    if (spelling_.counts_bytes())
      trace_.notes.emplace_back(
          "the log gives only the bytes of all-gathers and broadcasts, not their types");
    if (!unproven_.empty()) {
      trace_.doubts.push_back(text("the trace shows less than one step of the plan on {}",
                                   rank_ranges({unproven_.begin(), unproven_.end()})));
    }
    if (!first_) return std::nullopt;
    first_->ranks = ranks_of_message_[first_->message()];
    first_->headline = text("on {}, {}", rank_ranges(first_->ranks), first_->headline);
    return first_;
  }

 private:
  // A rank's calls in all the job's groups that have the same members.
  struct Seen {
    const TracedGroup* group = nullptr;
    bool begins_late = false;
    std::vector<const TracedCall*> calls;
  };

  void gather(const TracedGroup& group, std::map<int, std::map<GroupKey, Seen>>& seen_of_rank) {
    // A channel's members are its sender and its receiver, of which one may be absent.
    GroupKey key{.is_collective = !group.is_channel, .ranks = group.ranks()};
    if (key.ranks.size() < 2 || key.ranks.front() == key.ranks.back() || group.members.empty())
      return;
    if (group.is_channel) {
      const TracedMember& first = group.members[0];
      const int other = key.ranks[0] == first.rank ? key.ranks[1] : key.ranks[0];
      const bool sends = first.calls.empty()
                             ? group.absent.empty()
                             : trace_.terms[first.calls[0].terms].kind == Collective::send;
      key.ranks = {sends ? first.rank : other, sends ? other : first.rank};
    }
    if (!group.is_complete && !is_group_of_plan(key)) {
      trace_.doubts.push_back(text("the members of {} are not all known", group.name));
      return;
    }
    for (const TracedMember& member : group.members) {
      if (member.rank >= plan_.mesh.rank_count()) continue;
      Seen& seen = seen_of_rank[member.rank][key];
      seen.group = &group;
      seen.begins_late = seen.begins_late || member.begins_late;
      for (const TracedCall& call : member.calls) add_call(call, seen);
    }
  }

  // A record has each member of a bucket as a call of one batch, where the plan has their sum.
  void add_call(const TracedCall& call, Seen& seen) {
    const TracedCall* last = seen.calls.empty() ? nullptr : seen.calls.back();
    if (trace_.source != TraceSource::record || seen.group->is_channel || !last ||
        last->position != call.position ||
        trace_.terms[last->terms].kind != trace_.terms[call.terms].kind)
      return seen.calls.push_back(&call);
    CallTerms sum = trace_.terms[last->terms];
    sum.add_to_bucket(trace_.terms[call.terms]);
    buckets_.emplace_back(*last).terms = trace_.terms.number(sum);
    seen.calls.back() = &buckets_.back();
  }

  // The calls of any step but the first, which also has the plan's set-up.
  std::map<GroupKey, PlannedCalls> planned_groups(int rank) {
    return by_group(spelling_.as_made(logger_.planned(rank, 1), rank), rank);
  }

  bool is_group_of_plan(const GroupKey& key) {
    return std::ranges::max(key.ranks) < plan_.mesh.rank_count() &&
           (trace_.doubts.empty() || planned_groups(key.ranks[0]).contains(key));
  }

  void check_rank(int rank, std::map<GroupKey, Seen>& seen_by_key) {
    std::map<GroupKey, PlannedCalls> groups = planned_groups(rank);
    bool begins_late = false;
    for (auto& [key, seen] : seen_by_key) {
      begins_late = begins_late || seen.begins_late;
      std::ranges::stable_sort(seen.calls, {}, &TracedCall::position);
      check_group(rank, seen, groups[key]);
    }
    for (const auto& [key, planned] : groups) {
      const auto seen = seen_by_key.find(key);
      const bool is_seen = seen != seen_by_key.end() && !seen->second.calls.empty();
      const bool is_hidden =
          !key.is_collective && (trace_.library == KnownLibrary::gloo || begins_late);
      if (is_seen || planned.empty() || is_hidden || may_stop_short_) continue;
      if (begins_late || !trace_.doubts.empty()) {
        unproven_.insert(rank);
      } else {
        report(rank, std::numeric_limits<int64_t>::max(), never_made(rank, planned[0]));
      }
    }
  }

  // How far the calls follow the plan from its call `phase` on, if the first `skipped` are left
  // out.
  struct Match {
    size_t skipped = 0;
    size_t phase = 0;
    size_t end = 0;
    size_t matched = 0;
    int64_t lookalikes = 0;  // Calls passed over, as the log cannot tell them from ignored ones.
  };

  Match match_from(size_t skipped, size_t phase, const std::vector<const TracedCall*>& calls,
                   const PlannedCalls& planned) const {
    Match match{.skipped = skipped, .phase = phase, .end = skipped};
    int rebuilding_calls =
        2;  // DDP rebuilds its buckets once: their indices, and then their sizes.
    for (; match.end < calls.size(); ++match.end) {
      const CallTerms& terms = trace_.terms[calls[match.end]->terms];
      if (!planned.empty() &&
          spelling_.fits(terms, planned[(match.matched + phase) % planned.size()])) {
        ++match.matched;
      } else if (spelling_.may_be_barrier(terms) ||
                 (spelling_.may_be_of_int32(terms) && rebuilding_calls-- > 0)) {
        ++match.lookalikes;
      } else {
        break;
      }
    }
    return match;
  }

  void check_group(int rank, Seen& seen, const PlannedCalls& planned) {
    std::vector<const TracedCall*>& calls = seen.calls;
    const auto terms = [&](size_t i) -> const CallTerms& { return trace_.terms[calls[i]->terms]; };
    std::erase_if(calls, [&](const TracedCall* call) {
      return spelling_.is_ignored(trace_.terms[call->terms], planned);
    });
    // The calls may begin anywhere in a step if earlier ones are lost, and else after start-up.
    std::vector<std::pair<size_t, size_t>> beginnings{{0, 0}};
    for (size_t phase = 1; seen.begins_late && phase < planned.size(); ++phase)
      beginnings.emplace_back(0, phase);
    for (size_t skipped = 0;
         skipped < calls.size() &&
         spelling_.is_start_up(terms(skipped), skipped > 0 ? &terms(skipped - 1) : nullptr);)
      beginnings.emplace_back(++skipped, 0);
    Match best;
    for (const auto& [skipped, phase] : beginnings) {
      const Match match = match_from(skipped, phase, calls, planned);
      if (match.end > best.end) best = match;
      if (best.end == calls.size()) break;
    }
    start_up_calls_ = std::max(start_up_calls_, int64_t(best.skipped));
    lookalikes_ = std::max(lookalikes_, best.lookalikes);
    const size_t end = best.end;
    const size_t matched = best.matched;
    if (planned.empty() && end == calls.size()) return;
    if (planned.empty()) {
      Finding finding =
          wording_.finding_about({seen.group, rank, calls[end]}, FindingKind::sequence);
      finding.headline =
          text("the job makes {} among ranks that make no call together in the plan: {}",
               terms(end), seen.group->name);
      return report(rank, calls[end]->moment, std::move(finding));
    }
    const RecordedCall& next = planned[(matched + best.phase) % planned.size()];
    if (end < calls.size())
      return report(rank, calls[end]->moment, other_call({seen.group, rank, calls[end]}, next));
    if (matched >= planned.size() || may_stop_short_ || calls.empty()) return;
    if (seen.begins_late || !trace_.doubts.empty()) {
      unproven_.insert(rank);
    } else {
      report(rank, calls.back()->moment, never_made(rank, next));
    }
  }

  // A finding that points to the planned call, and the words for that call.
  std::pair<Finding, std::string> about_planned(int rank, const RecordedCall& call) const {
    const Instruction& instruction = plan_.program(rank).instructions[call.instruction];
    const Origin& origin = plan_.origins[instruction.origin];
    const std::string axis = plan_.mesh.label(instruction.call()->axes);
    return {{.kind = FindingKind::sequence,
             .location = origin.location,
             .tensor = origin.tensor(),
             .axis = axis},
            text("{}, over {}, for {}", as_in_spec(call), axis, origin.serves)};
  }

  Finding never_made(int rank, const RecordedCall& planned) const {
    auto [finding, words] = about_planned(rank, planned);
    finding.headline = "the job never makes the plan's " + words;
    return finding;
  }

  Finding other_call(const MemberCall& made, const RecordedCall& planned) const {
    auto [finding, words] = about_planned(made.rank, planned);
    finding.headline = call_name(made) + " is not the plan's";
    finding.details = {"  the job makes " + wording_.describe(made), "  the plan has " + words};
    const std::optional<ElementType>& used = wording_.terms(made).dtype;
    const std::optional<ElementType>& wanted = planned.terms.dtype;
    if (used && wanted && used != wanted && std::holds_alternative<DType>(*used) &&
        is_floating(std::get<DType>(*wanted)))
      finding.fix = text("If the job is meant to use {0}, add --set dtype={0}.", *used);
    return finding;
  }

  void report(int rank, int64_t moment, Finding finding) {
    insert_sorted(ranks_of_message_[finding.message()], rank);
    if (first_ && first_moment_ <= moment) return;
    first_ = std::move(finding);
    first_moment_ = moment;
  }

  Trace& trace_;
  Wording wording_;
  const MeshProgram& plan_;
  CallLogger logger_;
  JobSpelling spelling_;
  bool may_stop_short_;
  std::optional<Finding> first_;
  int64_t first_moment_ = 0;
  std::map<std::string, std::vector<int>> ranks_of_message_;
  std::deque<TracedCall> buckets_;
  std::set<int> unproven_;
  int64_t start_up_calls_ = 0;
  int64_t lookalikes_ = 0;
};

}  // namespace

std::optional<Finding> hold_against_plan(Trace& trace, const MeshProgram& plan,
                                         const PlanAllowances& allowances) {
  return PlanCheck(trace, plan, allowances).run();
}

}  // namespace shardcheck::traces
