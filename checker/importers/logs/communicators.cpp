#include "checker/importers/logs/communicators.hpp"

#include <algorithm>
#include <set>

#include "core/base/text.hpp"

namespace shardcheck::traces {
namespace {

// A process may hold several ranks, each on a device of its own. The hosts of one process are made
// one, as other text may have run into some of them.
std::vector<Header> owners_of(const Log& log) {
  std::map<int64_t, std::set<std::string>> hosts_of_pid;
  for (const Handle& handle : log.handles) hosts_of_pid[handle.owner.pid].insert(handle.owner.host);
  std::vector<Header> owners;
  for (const Handle& handle : log.handles) {
    Header& owner = owners.emplace_back(handle.owner);
    for (const std::string& host : hosts_of_pid[owner.pid]) {
      if (owner.host.ends_with(host)) owner.host = host;
    }
  }
  return owners;
}

// For each handle, a key that is equal on the handles of one communicator.
std::vector<int> communicator_keys(const Log& log, const std::vector<Header>& owners) {
  Numbering<std::string> keys;
  std::map<std::pair<Header, std::string>, int> times_seen;
  std::vector<int> key_of;
  for (size_t i = 0; i < log.handles.size(); ++i) {
    const Handle& handle = log.handles[i];
    std::string key = text("{} {}", handle.size, handle.split);
    if (handle.parent >= 0) {
      key += text(" of {}", key_of[handle.parent]);
    } else {
      key += " " + handle.id;
    }
    // Members make their communicators in one order. Without Init lines, that order is not known.
    if (handle.has_init()) key += text(" #{}", times_seen[{owners[i], key}]++);
    key_of.push_back(keys.number(key));
  }
  return key_of;
}

class CommunicatorFinder {
 public:
  CommunicatorFinder(const Log& log, Trace& trace)
      : log_(log), trace_(trace), owners_(owners_of(log)) {
    const std::vector<int> keys = communicator_keys(log, owners_);
    std::map<int, Communicator> by_key;
    for (size_t i = 0; i < keys.size(); ++i) {
      if (log.handles[i].size < 2) continue;
      by_key[keys[i]].handles.push_back(&log.handles[i]);
      assignment.rank_count = std::max(assignment.rank_count, int(log.handles[i].size));
      by_key[keys[i]].size = log.handles[i].size;
    }
    for (const auto& [key, communicator] : by_key) add(communicator);
    number_ranks();
  }

  RankAssignment assignment;

 private:
  const Header& owner(const Handle* handle) const { return owners_[handle - log_.handles.data()]; }

  bool can_be_one(const Communicator& communicator) const {
    std::set<Header> owners;
    std::set<int64_t> indices;
    for (const Handle* handle : communicator.handles) {
      if (!owners.insert(owner(handle)).second) return false;
      if (handle->has_init() && !indices.insert(handle->index).second) return false;
    }
    return int64_t(owners.size()) <= communicator.size;
  }

  // For ranks that are each in several communicators of all of them.
  bool add_in_order_of_use(const Communicator& mixed) {
    std::map<Header, size_t> used;
    std::vector<Communicator> parts;
    for (const Handle* handle : mixed.handles) {
      const size_t part = used[owner(handle)]++;
      if (part == parts.size())
        parts.push_back({.handles = {}, .size = mixed.size, .is_unsure = true});
      parts[part].handles.push_back(handle);
    }
    if (!std::ranges::all_of(parts, &Communicator::is_whole)) return false;
    assignment.communicators.insert(assignment.communicators.end(), parts.begin(), parts.end());
    return true;
  }

  void add(const Communicator& communicator) {
    const Handle& first = *communicator.handles[0];
    if (can_be_one(communicator)) {
      assignment.communicators.push_back(communicator);
      if (first.id.empty() && first.parent < 0 && communicator.handles.size() > 1) {
        trace_.notes.push_back(
            text("a guess: the log gives no id for the communicators of {} ranks, "
                 "so they are taken as one",
                 communicator.size));
      }
    } else if (!first.has_init() && add_in_order_of_use(communicator)) {
      trace_.notes.push_back(text(
          "a guess: communicators of {} ranks are paired by their first use", communicator.size));
    } else if (std::ranges::any_of(communicator.handles,
                                   [](const Handle* handle) { return !handle->calls.empty(); })) {
      trace_.doubts.push_back(
          text("the log has several communicators of {} ranks, and does not say who is in which",
               communicator.size));
    }
  }

  void number_ranks() {
    std::map<Header, int> ranks;
    std::set<std::string> hosts;
    std::set<int64_t> devices;
    for (const Communicator& communicator : assignment.communicators) {
      for (const Handle* handle : communicator.handles) {
        ranks[owner(handle)] = 0;
        hosts.insert(owner(handle).host);
        devices.insert(owner(handle).device);
      }
    }
    if (ranks.empty()) return;
    const Communicator& largest = *std::ranges::max_element(
        assignment.communicators, {},
        [](const Communicator& one) { return std::pair(one.size, one.handles.size()); });
    if (largest.handles[0]->has_init() && largest.handles.size() == ranks.size()) {
      for (const Handle* handle : largest.handles) ranks[owner(handle)] = int(handle->index);
    } else if (hosts.size() == 1 && devices.size() == ranks.size() &&
               *devices.rbegin() < most_ranks) {
      for (auto& [header, rank] : ranks) rank = int(header.device);
      trace_.notes.emplace_back("a guess: each device's number is taken as its rank");
    } else {
      number_in_order(ranks);
    }
    assignment.rank_count = std::max(assignment.rank_count, int(ranks.size()));
    for (const Communicator& communicator : assignment.communicators) {
      for (const Handle* handle : communicator.handles)
        assignment.rank_of[handle] = ranks[owner(handle)];
    }
  }

  void number_in_order(std::map<Header, int>& ranks) const {
    constexpr size_t most_named = 16;
    std::vector<Header> in_order;
    in_order.reserve(ranks.size());
    for (const auto& [header, rank] : ranks) in_order.push_back(header);
    std::ranges::sort(in_order, {}, [](const Header& one) {
      return std::tuple(one.host.size(), one.host, one.device, one.pid);
    });
    std::vector<std::string> named;
    for (size_t i = 0; i < in_order.size(); ++i) {
      ranks[in_order[i]] = int(i);
      if (i < most_named)
        named.push_back(text("{} is {}:{}", i, in_order[i].host, in_order[i].pid));
    }
    trace_.notes.push_back(
        text("a guess: the log gives no ranks, so they are numbered by host and device: {}{}",
             join(named, ", "), in_order.size() > most_named ? ", and so on" : ""));
  }

  const Log& log_;
  Trace& trace_;
  std::vector<Header> owners_;
};

}  // namespace

RankAssignment find_communicators(const Log& log, Trace& trace) {
  return std::move(CommunicatorFinder(log, trace).assignment);
}

}  // namespace shardcheck::traces
