#include "checker/estimate/network.hpp"

#include <algorithm>
#include <cmath>

namespace shardcheck {
namespace {

// Each member sends straight to its peers. Any other call passes data on from member to member.
bool is_direct(Collective kind) {
  return is_transfer(kind) || kind == Collective::shift || kind == Collective::all_to_all;
}

// Where latency matters, NCCL takes an all_reduce up a tree and down again. The rest go round a
// ring.
double hops_of(Collective kind, int members) {
  if (is_direct(kind)) return 1;
  if (kind == Collective::all_reduce || kind == Collective::barrier)
    return 2 * std::ceil(std::log2(members));
  return members - 1;
}

// Every group over `axes` lies within one of the runs of this many consecutive ranks.
int run_holding(const Axes& axes, const Mesh& mesh) {
  int run = 1;
  for (int axis = mesh.axis_count() - 1, ranks = 1; axis >= 0; --axis) {
    ranks *= mesh.size(axis);
    if (mesh.size(axis) > 1 && contains(axes, axis)) run = ranks;
  }
  return run;
}

double reached_bandwidth(const Link& link) { return link.bandwidth * link.efficiency; }

}  // namespace

Network::Route Network::route_over(const Axes& axes) const {
  const int run = run_holding(axes, mesh_);
  const auto link = std::ranges::find_if(hardware_.links, [&](const Link& one) {
    return !one.ranks || *one.ranks % run == 0 || *one.ranks >= mesh_.rank_count();
  });
  const double bandwidth = reached_bandwidth(*link);
  if (link == hardware_.links.begin()) return {link->latency, bandwidth, bandwidth};
  // NCCL runs several rings, which leave a node through the adapters of all the members in it.
  const Link& inner = *std::prev(link);
  const auto in_a_node =
      std::ranges::count_if(mesh_.group(0, axes), [&](int rank) { return rank < inner.ranks; });
  const double together = std::min(bandwidth * double(in_a_node), reached_bandwidth(inner));
  return {link->latency, bandwidth, std::max(bandwidth, together)};
}

double Network::seconds(const Call& call, double bytes) {
  const int members = std::min(call.group_size(mesh_), mesh_.group_size(call.axes));
  if (members == 1) return 0;
  auto route = routes_.find(call.axes);
  if (route == routes_.end()) route = routes_.emplace(call.axes, route_over(call.axes)).first;
  const auto [latency, bandwidth, ring_bandwidth] = route->second;
  return hops_of(call.kind, members) * latency +
         kind_info(call.kind).bytes_sent(bytes, members) /
             (is_direct(call.kind) ? bandwidth : ring_bandwidth);
}

}  // namespace shardcheck
