#include "checker/calls/replay.hpp"

#include <algorithm>
#include <deque>
#include <numeric>
#include <utility>

#include "core/base/text.hpp"

namespace shardcheck::traces {
namespace {

Terms terms_of(const RecordedCall& call) {
  Terms terms{call.op,          call.dtype,
              call.count,       not_known,
              call.reduce,      call.is_transfer() || call.peer < 0 ? not_known : call.peer,
              call.send_counts, call.recv_counts};
  const size_t members = call.group->size();
  const int64_t part = call.count / int64_t(members);
  if (call.op == "all_gather")
    std::tie(terms.input_count, terms.output_count) = std::pair(part, call.count);
  if (call.op == "reduce_scatter") terms.output_count = part;
  if (call.op == "all_to_all") {
    terms.counts_may_differ = true;
    if (terms.sent.empty()) terms.sent.assign(members, part);
    if (terms.received.empty()) terms.received.assign(members, part);
    terms.output_count =
        std::accumulate(terms.received.begin(), terms.received.end(), int64_t{0}, capped_sum);
  }
  return terms;
}

class Replay {
 public:
  Replay(const Record& record, Ordering ordering) : record_(record), ordering_(ordering) {
    for (const auto& [rank, own] : record.ranks) add_rank(rank, own);
    for (Lane& lane : lanes_) {
      for (const int rank : lane.ranks) {
        if (const auto found = ranks_.find(rank); found != ranks_.end()) {
          found->second.lanes.push_back(&lane);
          ++lane.attendees;
        }
      }
    }
    for (auto& [rank, own] : ranks_) ready_.push_back(&own);
    for (; !ready_.empty(); ready_.pop_front()) advance(*ready_.front());
  }

  Job job() const {
    Job job{"record", "", record_.mesh.rank_count()};
    for (const auto& [rank, own] : ranks_) job.ranks_seen.push_back(rank);
    for (const Lane& lane : lanes_) {
      Group group = lane.group;
      for (const int rank : lane.ranks) {
        const auto own = ranks_.find(rank);
        if (own == ranks_.end()) {
          group.absent.push_back(rank);
          continue;
        }
        Member& member = group.members.emplace_back(Member{rank});
        member.ends_early = own->second.has_left;
        const auto calls = lane.calls_of_rank.find(rank);
        if (calls == lane.calls_of_rank.end()) continue;
        for (const Call* call : calls->second) {
          if (call->moment == 0) break;
          const SourceLine& source = call->recorded->source;
          member.calls.push_back({call->sequence + 1, call->moment, call->batch,
                                  job.terms.number(terms_of(*call->recorded)),
                                  job.sites.number({source.file, source.line}), call->progress});
        }
      }
      job.groups.push_back(std::move(group));
    }
    return job;
  }

 private:
  struct Lane;
  struct Rank;

  struct Call {
    const RecordedCall* recorded;
    Rank* rank;
    Lane* lane = nullptr;  // Null if it needs no other rank.
    int64_t sequence = 0;
    int batch = 0;
    int64_t moment = 0;  // From 1, once it is made.
    Progress progress = Progress::queued;
    bool has_started = false;
  };

  // The calls of one communicator, or the transfers from one rank to another.
  struct Lane {
    Group group;
    std::vector<int> ranks;
    std::map<int, std::vector<Call*>> calls_of_rank = {};
    std::map<int64_t, std::vector<Call*>> started = {};
    size_t attendees = 0;  // Members that the record holds, and that have not left.
  };

  using Stream = std::tuple<std::string, const std::vector<int>*, int>;

  struct Rank {
    std::vector<Call> calls;
    std::multimap<size_t, const Call*> waits;  // By how many calls come before the wait.
    std::map<Stream, std::deque<Call*>> streams;
    std::vector<Lane*> lanes;
    size_t next = 0;
    bool is_cut_short = false;
    bool has_left = false;
  };

  Lane* lane_of(int rank, const RecordedCall& call) {
    std::vector<int> ends;
    if (call.is_transfer())
      ends = call.op == "send" ? std::vector{rank, call.peer} : std::vector{call.peer, rank};
    if (call.is_transfer() ? call.peer == rank : call.group->size() < 2) return nullptr;
    Lane*& lane = lane_by_key_[{call.communicator, call.group.get(), ends}];
    if (lane) return lane;
    std::vector<int> members = *call.group;
    std::ranges::sort(members);
    const std::string name =
        text("the {}group of {}", call.axis.empty() ? "" : call.axis + " ", rank_ranges(members));
    Group group{ends.empty() ? name : text("from rank {} to rank {}", ends[0], ends[1]), call.axis};
    group.is_channel = !ends.empty();
    return lane = &lanes_.emplace_back(Lane{group, ends.empty() ? *call.group : ends});
  }

  void add_rank(int number, const RankRecord& own) {
    Rank& rank = ranks_[number];
    rank.is_cut_short = !own.end.finished();
    rank.calls.reserve(own.calls.size());
    int batch = 0;
    for (const RecordedCall& recorded : own.calls) {
      Call& call = rank.calls.emplace_back(Call{&recorded, &rank, lane_of(number, recorded)});
      call.batch = batch;
      if (!recorded.batched_with_next) ++batch;
      if (!call.lane) continue;
      std::vector<Call*>& earlier = call.lane->calls_of_rank[number];
      call.sequence = int64_t(earlier.size());
      earlier.push_back(&call);
      if (recorded.blocking || recorded.calls_before_wait)
        rank.waits.emplace(rank.calls.size() + recorded.calls_before_wait.value_or(0), &call);
    }
  }

  void advance(Rank& rank) {
    start_what_can(rank);
    while (true) {
      for (; !rank.waits.empty() && rank.waits.begin()->first <= rank.next;
           rank.waits.erase(rank.waits.begin())) {
        if (rank.waits.begin()->second->progress != Progress::finished) return;
      }
      if (rank.next == rank.calls.size()) break;
      make_batch(rank);
      start_what_can(rank);
    }
    if (!rank.is_cut_short || rank.has_left) return;
    rank.has_left = true;
    for (Lane* lane : rank.lanes) {
      --lane->attendees;
      std::vector<int64_t> sequences;
      sequences.reserve(lane->started.size());
      for (const auto& [sequence, calls] : lane->started) sequences.push_back(sequence);
      for (const int64_t sequence : sequences) finish_if_all_came(*lane, sequence);
    }
  }

  void make_batch(Rank& rank) {
    const size_t first = rank.next;
    const int batch = rank.calls[first].batch;
    while (rank.next < rank.calls.size() && rank.calls[rank.next].batch == batch) ++rank.next;
    for (size_t i = first; i < rank.next; ++i) {
      Call& call = rank.calls[i];
      call.moment = ++moments_;
      if (!call.lane) continue;
      const RecordedCall& recorded = *call.recorded;
      const bool is_lone_transfer = recorded.is_transfer() && rank.next == first + 1;
      rank.streams[{recorded.communicator, recorded.group.get(),
                    is_lone_transfer ? recorded.peer : -1}]
          .push_back(&call);
    }
  }

  void start_what_can(Rank& rank) {
    for (auto& [stream, queue] : rank.streams) {
      while (!queue.empty() && queue.front()->progress == Progress::finished) queue.pop_front();
      for (Call* call : queue) {
        if (ordering_ == Ordering::nccl && call->batch != queue.front()->batch) break;
        if (std::exchange(call->has_started, true)) continue;
        call->lane->started[call->sequence].push_back(call);
        finish_if_all_came(*call->lane, call->sequence);
      }
    }
  }

  void finish_if_all_came(Lane& lane, int64_t sequence) {
    const std::vector<Call*>& calls = lane.started.at(sequence);
    if (calls.size() < lane.attendees || size_t(std::ranges::count_if(calls, [](const Call* call) {
                                           return !call->rank->has_left;
                                         })) < lane.attendees) {
      return;
    }
    for (Call* call : calls) {
      call->progress = Progress::finished;
      ready_.push_back(call->rank);
    }
    lane.started.erase(sequence);
  }

  const Record& record_;
  Ordering ordering_;
  std::map<int, Rank> ranks_;
  std::deque<Lane> lanes_;
  // The reader gives equal lists of ranks one address.
  std::map<std::tuple<std::string, const std::vector<int>*, std::vector<int>>, Lane*> lane_by_key_;
  std::deque<Rank*> ready_;
  int64_t moments_ = 0;
};

}  // namespace

Job job_of_record(const Record& record, Ordering ordering) {
  Job job = Replay(record, ordering).job();
  if (const std::vector<int> cut = record.ranks_cut_short(); !cut.empty())
    job.doubts.push_back(text("the record is cut short on {}", rank_ranges(cut)));
  if (record.partial) {
    job.notes.push_back(text("only {} of {} are held against each other",
                             rank_ranges(record.ranks_held()), record.mesh.rank_count()));
  }
  return job;
}

}  // namespace shardcheck::traces
