#include "checker/calls/against_plan.hpp"

#include <algorithm>
#include <deque>
#include <limits>
#include <set>

#include "checker/calls/wording.hpp"
#include "core/base/text.hpp"
#include "core/program/call_log.hpp"

namespace shardcheck::traces {
namespace {

struct PlannedCall {
  Signature signature;
  int members = 0;
  const Instruction* instruction = nullptr;
  int global_root = 0;
};

// The ranks of a group, ascending; or, after -1, a sender and its receiver.
using LaneKey = std::vector<int>;
using Lanes = std::map<LaneKey, std::vector<PlannedCall>>;

constexpr int transfer_mark = -1;

// One rank's calls of one training step. A bucket is one call, as frameworks flatten it.
Lanes planned_lanes(const MeshProgram& plan, int rank) {
  const Program& program = plan.program(rank);
  const Mesh& mesh = plan.mesh;
  Lanes lanes;
  std::map<std::pair<Axes, std::vector<int>>, std::vector<PlannedCall>*> lane_of_group;
  bool in_bucket = false;
  for (size_t position = program.setup_length; position < program.schedule.size(); ++position) {
    const Instruction& instruction = program.issued(position);
    const Call* call = instruction.call();
    if (!call || call->group_size(mesh) == 1) continue;
    PlannedCall planned{signature_of(program, instruction, mesh), call->group_size(mesh),
                        &instruction};
    if (call->kind == Collective::broadcast || call->kind == Collective::reduce)
      planned.global_root = call->members(mesh, rank).at(call->peer);
    const auto add_transfer = [&](Collective kind, int peer) {
      planned.signature.kind = kind;
      const bool sends = kind == Collective::send;
      if (peer != rank)
        lanes[{transfer_mark, sends ? rank : peer, sends ? peer : rank}].push_back(planned);
    };
    if (is_transfer(call->kind)) {
      add_transfer(call->kind, mesh.member(rank, call->axes, call->peer));
    } else if (call->kind == Collective::shift) {
      const int size = planned.members;
      const int own = mesh.index_in_group(rank, call->axes);
      const int by = (call->peer % size + size) % size;
      add_transfer(Collective::send, mesh.member(rank, call->axes, (own + by) % size));
      add_transfer(Collective::recv, mesh.member(rank, call->axes, (own + size - by) % size));
    } else {
      std::vector<PlannedCall>*& lane = lane_of_group[{call->axes, call->among}];
      if (!lane) {
        LaneKey key = call->members(mesh, rank);
        std::ranges::sort(key);
        lane = &lanes[key];
      }
      if (in_bucket && !lane->empty() && lane->back().signature.kind == call->kind) {
        lane->back().signature.count += planned.signature.count;
      } else {
        lane->push_back(planned);
      }
    }
    in_bucket = call->grouped_with_next && !is_transfer(call->kind);
  }
  return lanes;
}

// What frameworks do once, to give every rank the same params and to check that they have them.
bool is_start_up(const Terms& terms) {
  return terms.kind == "broadcast" || terms.kind == "barrier" ||
         (terms.kind == "all_gather" && terms.dtype.find("int") != std::string::npos);
}

class PlanCheck {
 public:
  PlanCheck(Job& job, const MeshProgram& plan, bool may_stop_short)
      : job_(job), plan_(plan), may_stop_short_(may_stop_short) {}

  std::optional<Finding> run() {
    if (job_.rank_count > plan_.mesh.rank_count() ||
        (job_.doubts.empty() && job_.rank_count < plan_.mesh.rank_count())) {
      Finding finding{FindingKind::sequence,
                      text("the job has {}, and the plan {}", counted(job_.rank_count, "rank"),
                           plan_.mesh.rank_count())};
      finding.fix = "Give the spec the job's mesh, with --set mesh.AXIS=SIZE.";
      return finding;
    }
    std::map<int, std::map<LaneKey, Seen>> seen_of_rank;
    for (const int rank : job_.ranks_seen) seen_of_rank[rank];
    for (const Group& group : job_.groups) gather(group, seen_of_rank);
    for (auto& [rank, seen] : seen_of_rank) {
      check_rank(rank, seen);
    }
    if (start_up_calls_ > 0) {
      job_.notes.push_back(text("up to {} of a group, such as broadcasts, are taken as start-up",
                                counted(start_up_calls_, "first call")));
    }
    if (!unproven_.empty()) {
      job_.doubts.push_back(text("the trace shows less than one step of the plan on {}",
                                 rank_ranges({unproven_.begin(), unproven_.end()})));
    }
    if (!first_) return std::nullopt;
    first_->ranks = ranks_of_message_[first_->message()];
    first_->headline = text("on {}, {}", rank_ranges(first_->ranks), first_->message());
    return first_;
  }

 private:
  // A rank's calls in all the job's groups that have the same members.
  struct Seen {
    const Group* group = nullptr;
    bool begins_late = false;
    std::vector<const TracedCall*> calls;
  };

  void gather(const Group& group, std::map<int, std::map<LaneKey, Seen>>& seen_of_rank) {
    // A channel's members are its sender and its receiver, of which one may be absent.
    LaneKey key = group.ranks();
    if (key.size() < 2 || group.members.empty()) return;
    if (group.is_channel) {
      const Member& first = group.members[0];
      const int other = key[0] == first.rank ? key[1] : key[0];
      const bool sends = first.calls.empty() ? group.absent.empty()
                                             : job_.terms[first.calls[0].terms].kind == "send";
      key = {transfer_mark, sends ? first.rank : other, sends ? other : first.rank};
    }
    if (!group.is_complete && !is_group_of_plan(key)) {
      job_.doubts.push_back(text("the members of {} are not all known", group.name));
      return;
    }
    for (const Member& member : group.members) {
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
    if (job_.source != "record" || seen.group->is_channel || !last ||
        last->position != call.position ||
        job_.terms[last->terms].kind != job_.terms[call.terms].kind)
      return seen.calls.push_back(&call);
    Terms sum = job_.terms[last->terms];
    for (const auto count : {&Terms::input_count, &Terms::output_count}) {
      if (sum.*count != not_known)
        sum.*count = capped_sum(sum.*count, job_.terms[call.terms].*count);
    }
    buckets_.emplace_back(*last).terms = job_.terms.number(sum);
    seen.calls.back() = &buckets_.back();
  }

  bool is_group_of_plan(const LaneKey& key) const {
    return key.back() < plan_.mesh.rank_count() &&
           (job_.doubts.empty() || planned_lanes(plan_, key[0]).contains(key));
  }

  bool fits(const Terms& terms, const PlannedCall& planned) const {
    const Signature& want = planned.signature;
    if (terms.kind.empty()) return true;
    const bool is_gloo_scatter = job_.library == "gloo" &&
                                 want.kind == Collective::reduce_scatter &&
                                 terms.kind == "all_reduce";
    if (terms.kind != to_string(want.kind) && !is_gloo_scatter) return false;
    if (want.kind == Collective::barrier) return true;
    if (!terms.dtype.empty() && terms.dtype != to_string(want.dtype)) return false;
    if (!terms.op.empty() && terms.op != to_string(want.op)) return false;
    const int root = job_.source == "record" ? planned.global_root : want.root;
    if (terms.root != not_known && terms.root != root) return false;
    // NCCL logs one member's part, and PyTorch both buffers, of which the plan counts the whole.
    const bool is_cut = want.kind == Collective::all_gather ||
                        want.kind == Collective::reduce_scatter ||
                        want.kind == Collective::all_to_all;
    if (terms.input_count == not_known) return true;
    if (is_cut && terms.output_count == not_known)
      return capped_product(terms.input_count, planned.members) == want.count;
    return (want.kind == Collective::all_gather ? terms.output_count : terms.input_count) ==
           want.count;
  }

  void check_rank(int rank, std::map<LaneKey, Seen>& seen_by_key) {
    Lanes lanes = planned_lanes(plan_, rank);
    bool begins_late = false;
    for (auto& [key, seen] : seen_by_key) {
      begins_late = begins_late || seen.begins_late;
      std::ranges::stable_sort(seen.calls, {}, &TracedCall::position);
      check_lane(rank, seen, lanes[key]);
    }
    for (const auto& [key, planned] : lanes) {
      const auto seen = seen_by_key.find(key);
      const bool is_seen = seen != seen_by_key.end() && !seen->second.calls.empty();
      const bool is_hidden = key[0] == transfer_mark && (job_.library == "gloo" || begins_late);
      if (is_seen || planned.empty() || is_hidden || may_stop_short_) continue;
      if (begins_late || !job_.doubts.empty()) {
        unproven_.insert(rank);
      } else {
        report(rank, std::numeric_limits<int64_t>::max(),
               planned_finding(planned[0], "the job never makes the plan's " + words(planned[0])));
      }
    }
  }

  void check_lane(int rank, Seen& seen, const std::vector<PlannedCall>& planned) {
    std::vector<const TracedCall*>& calls = seen.calls;
    const auto terms = [&](size_t i) -> const Terms& { return job_.terms[calls[i]->terms]; };
    // Barriers move no data, and DDP broadcasts the indices of its buckets when it rebuilds them.
    const auto has_planned = [&](Collective kind) {
      return std::ranges::any_of(planned,
                                 [&](const auto& one) { return one.signature.kind == kind; });
    };
    const bool has_barrier = has_planned(Collective::barrier);
    const bool has_broadcast = has_planned(Collective::broadcast);
    std::erase_if(calls, [&](const TracedCall* call) {
      const Terms& own = job_.terms[call->terms];
      return (own.kind == "barrier" && !has_barrier) ||
             (own.kind == "broadcast" && own.dtype == "int32" && !has_broadcast);
    });
    // The calls may begin anywhere in a step if earlier ones are lost, and else after start-up.
    std::vector<std::pair<size_t, size_t>> beginnings{{0, 0}};
    for (size_t phase = 1; seen.begins_late && phase < planned.size(); ++phase)
      beginnings.emplace_back(0, phase);
    for (size_t skipped = 0; skipped < calls.size() && is_start_up(terms(skipped));)
      beginnings.emplace_back(++skipped, 0);
    size_t end = 0;
    std::pair<size_t, size_t> best;
    for (const auto& [skipped, phase] : beginnings) {
      size_t at = skipped;
      while (at < calls.size() && !planned.empty() &&
             fits(terms(at), planned[(at - skipped + phase) % planned.size()])) {
        ++at;
      }
      if (at > end) std::tie(end, best) = std::pair(at, std::pair(skipped, phase));
      if (end == calls.size()) break;
    }
    start_up_calls_ = std::max(start_up_calls_, int64_t(best.first));
    const size_t matched = end - best.first;
    if (planned.empty() && end == calls.size()) return;
    if (planned.empty()) {
      Finding finding = finding_about(job_, *seen.group, *calls[end], FindingKind::sequence);
      finding.headline =
          text("the job makes {} among ranks that make no call together in the plan: {}",
               terms(end), seen.group->name);
      return report(rank, calls[end]->moment, std::move(finding));
    }
    const PlannedCall& next = planned[(matched + best.second) % planned.size()];
    if (end < calls.size()) {
      Finding finding = planned_finding(
          next, text("{} is not the plan's\n  the job makes {}\n  the plan has {}",
                     call_name(*seen.group, calls[end]->sequence),
                     job_.source == "log" ? to_string(terms(end)) : describe(job_, *calls[end]),
                     words(next)));
      if (!terms(end).dtype.empty() && terms(end).dtype != to_string(next.signature.dtype) &&
          parse_dtype(terms(end).dtype) && is_floating(next.signature.dtype)) {
        finding.fix =
            text("If the job is meant to use {0}, add --set dtype={0}.", terms(end).dtype);
      }
      return report(rank, calls[end]->moment, std::move(finding));
    }
    if (matched >= planned.size() || may_stop_short_ || calls.empty()) return;
    if (seen.begins_late || !job_.doubts.empty()) {
      unproven_.insert(rank);
    } else {
      report(rank, calls.back()->moment,
             planned_finding(next, "the job never makes the plan's " + words(next)));
    }
  }

  std::string words(const PlannedCall& call) const {
    return text("{}, over {}, for {}", call.signature,
                plan_.mesh.label(call.instruction->call()->axes),
                plan_.origins[call.instruction->origin].serves);
  }

  Finding planned_finding(const PlannedCall& call, std::string message) const {
    const Origin& origin = plan_.origins[call.instruction->origin];
    Finding finding{FindingKind::sequence, std::move(message), origin.location};
    finding.tensor = origin.tensor();
    finding.axis = plan_.mesh.label(call.instruction->call()->axes);
    return finding;
  }

  void report(int rank, int64_t moment, Finding finding) {
    insert_sorted(ranks_of_message_[finding.message()], rank);
    if (first_ && first_moment_ <= moment) return;
    first_ = std::move(finding);
    first_moment_ = moment;
  }

  Job& job_;
  const MeshProgram& plan_;
  bool may_stop_short_;
  std::optional<Finding> first_;
  int64_t first_moment_ = 0;
  std::map<std::string, std::vector<int>> ranks_of_message_;
  std::deque<TracedCall> buckets_;
  std::set<int> unproven_;
  int64_t start_up_calls_ = 0;
};

}  // namespace

std::optional<Finding> hold_against_plan(Job& job, const MeshProgram& plan, bool may_stop_short) {
  return PlanCheck(job, plan, may_stop_short).run();
}

}  // namespace shardcheck::traces
