#include "core/comm/matcher.hpp"

#include <algorithm>

namespace shardcheck {
namespace {

bool has_unequal_splits(const Signature& call) {
  return call.kind == Collective::all_to_all && !call.sent.empty();
}

bool agree(const Signature& a, const Signature& b, bool splits_differ) {
  if (a.dtype != b.dtype) return false;
  if (is_transfer(a.kind)) return a.count == b.count;
  if (a.kind != b.kind || a.op != b.op || a.root != b.root || a.numbering != b.numbering) {
    return false;
  }
  return splits_differ ||
         (a.common_count == b.common_count && a.sent == b.sent && a.received == b.received);
}

Posting pop_front(std::vector<Posting>& queue) {
  const Posting first = queue.front();
  queue.erase(queue.begin());
  return first;
}

}  // namespace

int Matcher::group(const std::vector<int>& members) {
  std::vector<int> sorted = members;
  std::sort(sorted.begin(), sorted.end());
  const auto [entry, added] = group_by_members_.try_emplace(std::move(sorted), int(groups_.size()));
  if (added) {
    Group& made = groups_.emplace_back();
    made.members = members;
    made.queues.resize(members.size());
    for (size_t i = 0; i < members.size(); ++i) made.index_of[members[i]] = int(i);
  }
  return entry->second;
}

Posting Matcher::posting(const Mesh& mesh, int rank, const Call& call, const Signature& signature,
                         size_t position) {
  if (is_transfer(call.kind)) {
    return {rank, -1, mesh.member(rank, call.axes, call.peer), &signature, position};
  }
  const auto key = std::tie(call.axes, call.among);
  auto entry = group_of_rank_.find(key);
  if (entry == group_of_rank_.end())
    entry = group_of_rank_.emplace(key, std::vector<int>(mesh.rank_count(), -1)).first;
  std::vector<int>& known = entry->second;
  if (known[rank] < 0) {
    const std::vector<int> ranks = call.members(mesh, rank);
    const int number = group(ranks);
    for (const int member : ranks) known[member] = number;
  }
  return {rank, known[rank], -1, &signature, position};
}

std::optional<Meeting> Matcher::post(const Posting& posting) {
  if (posting.group < 0) {
    const bool sends = posting.signature->kind == Collective::send;
    std::vector<Posting>& queue = transfers_[sends ? std::pair(posting.rank, posting.peer)
                                                   : std::pair(posting.peer, posting.rank)];
    if (queue.empty() || queue.front().signature->kind == posting.signature->kind) {
      queue.push_back(posting);
      return std::nullopt;
    }
    const Posting other = pop_front(queue);
    return sends ? Meeting{posting, other} : Meeting{other, posting};
  }
  Group& group = groups_[posting.group];
  std::vector<Posting>& own = group.queues[group.index_of.at(posting.rank)];
  if (own.empty()) ++group.arrived;
  own.push_back(posting);
  if (group.arrived < group.members.size()) return std::nullopt;
  Meeting meeting;
  meeting.reserve(group.members.size());
  for (std::vector<Posting>& queue : group.queues) {
    meeting.push_back(pop_front(queue));
    if (queue.empty()) --group.arrived;
  }
  return meeting;
}

std::vector<Posting> Matcher::waiting() const {
  std::vector<Posting> all;
  for (const Group& group : groups_) {
    for (const auto& queue : group.queues) all.insert(all.end(), queue.begin(), queue.end());
  }
  for (const auto& [ends, queue] : transfers_) all.insert(all.end(), queue.begin(), queue.end());
  std::sort(all.begin(), all.end(), [](const Posting& a, const Posting& b) {
    return std::pair(a.rank, a.position) < std::pair(b.rank, b.position);
  });
  return all;
}

std::optional<Disagreement> find_disagreement(const Meeting& meeting) {
  const bool splits_differ = std::any_of(meeting.begin(), meeting.end(), [](const Posting& call) {
    return has_unequal_splits(*call.signature);
  });
  for (size_t i = 1; i < meeting.size(); ++i) {
    if (!agree(*meeting[0].signature, *meeting[i].signature, splits_differ)) {
      return Disagreement{0, i};
    }
  }
  if (!splits_differ) return std::nullopt;
  const auto part = [&](size_t member, Shape Signature::*parts, size_t other) {
    const Signature& call = *meeting[member].signature;
    return (call.*parts).empty() ? call.count / int64_t(meeting.size()) : (call.*parts)[other];
  };
  for (size_t from = 0; from < meeting.size(); ++from) {
    for (size_t to = 0; to < meeting.size(); ++to) {
      if (part(from, &Signature::sent, to) != part(to, &Signature::received, from)) {
        return Disagreement{from, to, true};
      }
    }
  }
  return std::nullopt;
}

}  // namespace shardcheck
