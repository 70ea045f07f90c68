#include "core/comm/mesh_groups.hpp"

#include <algorithm>

namespace shardcheck {

Membership MeshGroups::in_channel(int rank, const Call& call) {
  const bool sends = call.kind == Collective::send;
  const int peer = mesh_.member(rank, call.axes, call.peer);
  const auto ends = sends ? std::pair(rank, peer) : std::pair(peer, rank);
  const auto [entry, is_new] = channel_of_ends_.try_emplace(ends, int(groups_.size()));
  if (is_new) groups_.push_back({.ranks = {ends.first, ends.second}, .is_channel = true});
  return {.group = entry->second, .index = sends ? 0 : 1, .group_size = 2};
}

Membership MeshGroups::membership(int rank, const Call& call) {
  if (is_transfer(call.kind)) return in_channel(rank, call);
  const auto key = std::tie(call.axes, call.among);
  auto entry = known_.find(key);
  if (entry == known_.end())
    entry = known_.emplace(key, std::vector<Membership>(mesh_.rank_count())).first;
  std::vector<Membership>& of_rank = entry->second;
  if (of_rank[rank].group_size > 0) return of_rank[rank];

  std::vector<int> members = call.members(mesh_, rank);
  std::vector<int> sorted = members;
  std::ranges::sort(sorted);
  const auto [group, is_new] =
      group_of_members_.try_emplace(std::move(sorted), int(groups_.size()));
  if (is_new) groups_.push_back({std::move(members)});
  const std::vector<int>& ranks = groups_[group->second].ranks;
  for (int index = 0; index < int(ranks.size()); ++index)
    of_rank[ranks[index]] = {group->second, index, int(ranks.size())};
  return of_rank[rank];
}

}  // namespace shardcheck
