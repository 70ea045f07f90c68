#include "checker/importers/logs/launch_order.hpp"

#include <algorithm>
#include <set>

#include "checker/importers/common/buffering.hpp"
#include "core/base/text.hpp"
#include "core/comm/player.hpp"
#include "core/comm/wait_graph.hpp"

namespace shardcheck::traces {
namespace {

// Which of a rank's launches are taken to run one after another.
enum class Queue : uint8_t {
  stream,        // Those on one stream do.
  communicator,  // So do those of one communicator, whatever their streams.
  rank           // All its collectives do if they are blocking, which the log does not show.
};

class LaunchPlayer {
 public:
  LaunchPlayer(Trace& trace, const std::vector<Launch>& launches)
      : trace_(trace), launches_(launches) {
    for (size_t group = 0; group < trace.groups.size(); ++group) add_matched_calls(int(group));
    for (auto& [rank, own] : ranks_)
      std::ranges::stable_sort(own.calls, {}, [](const Matched& one) { return one.call->moment; });
  }

  void run() {
    std::string doubt;
    for (const Queue queue : {Queue::stream, Queue::communicator, Queue::rank}) {
      const PlayOutcome outcome = play(histories(queue), {.keeps_finished_calls = false});
      if (!outcome.is_stuck) continue;
      const WaitGraph graph = find_waits(outcome.trace);
      const std::vector<RankWait> cycle = find_cycle(graph);
      const std::string_view escape =
          queue == Queue::rank ? "the calls are non-blocking" : escape_from(cycle);
      if (escape.empty()) return mark_stuck(outcome.trace);
      if (doubt.empty()) doubt = doubt_about(cycle, escape);
    }
    if (!doubt.empty()) trace_.doubts.push_back(doubt);
    if (has_unknown_batches_) {
      trace_.notes.emplace_back(
          "opCount does not rise, so each rank's sends and receives are taken "
          "as one batch, and their order is not checked");
    }
  }

 private:
  struct Matched {
    TracedCall* call;
    int membership = 0;
  };

  struct RankCalls {
    std::vector<Membership> memberships;
    std::vector<Matched> calls;
  };

  const Launch& launch_of(const TracedCall& call) const { return launches_[call.line]; }

  // The player pairs calls by their order, so it gets only those that every member shows. A call
  // that one lacks is found without it.
  void add_matched_calls(int number) {
    TracedGroup& group = trace_.groups[number];
    CallGroup& played =
        groups_.emplace_back(CallGroup{.ranks = {}, .is_channel = group.is_channel});
    std::map<int64_t, size_t> shown_by;
    for (const TracedMember& member : group.members) {
      played.ranks.push_back(member.rank);
      rank_count_ = std::max(rank_count_, member.rank + 1);
      for (const TracedCall& call : member.calls) ++shown_by[call.sequence];
    }
    int index = 0;
    for (TracedMember& member : group.members) {
      RankCalls& own = ranks_[member.rank];
      for (TracedCall& call : member.calls) {
        if (shown_by[call.sequence] == group.members.size())
          own.calls.push_back({&call, int(own.memberships.size())});
      }
      own.memberships.push_back({number, index++, int(group.members.size())});
    }
  }

  Histories histories(Queue queue) {
    Histories all{.rank_count = rank_count_, .groups = groups_, .terms = trace_.terms};
    for (const auto& [rank, own] : ranks_) {
      std::map<std::pair<const Handle*, uint64_t>, std::vector<Matched>> queues;
      for (const Matched& one : own.calls) {
        const Launch& launch = launch_of(*one.call);
        if (queue == Queue::rank) {
          if (launch.call->peer < 0) queues[{}].push_back(one);
        } else if (queue == Queue::stream && launch.call->stream) {
          queues[{nullptr, *launch.call->stream}].push_back(one);
        } else {
          queues[{launch.handle, 0}].push_back(one);
        }
      }
      all.ranks.push_back(
          {.rank = rank, .history = int(all.distinct.size()), .memberships = own.memberships});
      all.distinct.push_back(history_of(queues));
    }
    return all;
  }

  // The host goes on after a launch, so a history has no waits.
  template <class Queues>
  History history_of(const Queues& queues) {
    std::multimap<int64_t, std::pair<int, std::span<const Matched>>> batches;  // By moment.
    int stream = 0;
    for (const auto& [key, calls] : queues) {
      for (const std::span<const Matched> batch : batches_in(calls))
        batches.emplace(batch[0].call->moment, std::pair(stream, batch));
      ++stream;
    }
    History history;
    for (const auto& [moment, entry] : batches) {
      for (const Matched& one : entry.second) {
        history.events.emplace_back(Start{.terms = one.call->terms,
                                          .group = one.membership,
                                          .stream = entry.first,
                                          .line = one.call->line,
                                          .batched_with_next = &one != &entry.second.back()});
      }
    }
    return history;
  }

  // The calls of a batch share an opCount. Where it is in doubt whether calls are one batch, they
  // are taken to be, as that can only let them through.
  std::vector<std::span<const Matched>> batches_in(std::span<const Matched> calls) {
    const auto key = [&](size_t i) {
      const Launch& launch = launch_of(*calls[i].call);
      return std::pair(launch.handle, launch.call->op_count);
    };
    const auto is_transfer = [&](size_t i) { return launch_of(*calls[i].call).call->peer >= 0; };
    std::map<std::pair<const Handle*, int64_t>, size_t> last_transfer;
    for (size_t i = 0; i < calls.size(); ++i) {
      if (is_transfer(i)) last_transfer[key(i)] = i;
    }
    std::vector<std::span<const Matched>> batches;
    for (size_t i = 0, first = 0, last = 0; i < calls.size(); ++i) {
      if (is_transfer(i)) {
        const size_t partner = last_transfer[key(i)];
        if (partner > i && key(i).first->calls.back().op_count == 0) has_unknown_batches_ = true;
        last = std::max(last, partner);
      }
      if (i < last || (i + 1 < calls.size() && key(i + 1) == key(i))) continue;
      batches.push_back(calls.subspan(first, i + 1 - first));
      first = i + 1;
    }
    return batches;
  }

  // What may let the ranks of a cycle go on all the same; empty if nothing can.
  std::string_view escape_from(const std::vector<RankWait>& cycle) const {
    for (const RankWait& link : cycle) {
      if (launch_of(*link.own.call).is_guessed)
        return "their communicators are paired wrongly here";
      if (may_end_early(trace_.terms[link.own.call->terms]))
        return "NCCL's buffers hold what is sent";
    }
    return {};
  }

  std::string doubt_about(const std::vector<RankWait>& cycle, std::string_view escape) const {
    std::set<int> ranks;
    for (const RankWait& link : cycle) ranks.insert(link.own.rank);
    const SourceLine& place = trace_.lines[cycle.at(0).own.call->line];
    return text("{} launch calls in crossed order at {}:{}, which hangs unless {}",
                rank_ranges({ranks.begin(), ranks.end()}), place.file, place.line, escape);
  }

  // The wait graph needs one position for the calls of a batch.
  void mark_stuck(const Trace& played) {
    std::map<int, int> batch_of_line;
    for (const TracedGroup& group : played.groups) {
      for (const TracedMember& member : group.members) {
        for (const TracedCall& call : member.calls) batch_of_line[call.line] = call.position;
      }
    }
    for (auto& [rank, own] : ranks_) {
      std::map<int, int> position_of_batch;
      for (const Matched& one : own.calls) {
        const auto batch = batch_of_line.find(one.call->line);
        if (batch == batch_of_line.end()) continue;
        one.call->state = CallState::queued;
        one.call->position =
            position_of_batch.try_emplace(batch->second, one.call->position).first->second;
      }
    }
  }

  Trace& trace_;
  const std::vector<Launch>& launches_;
  std::vector<CallGroup> groups_;
  std::map<int, RankCalls> ranks_;
  int rank_count_ = 0;
  bool has_unknown_batches_ = false;
};

}  // namespace

void play_launches(Trace& trace, const std::vector<Launch>& launches) {
  if (trace.groups.size() > 1) LaunchPlayer(trace, launches).run();
}

}  // namespace shardcheck::traces
