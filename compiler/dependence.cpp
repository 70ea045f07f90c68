#include "compiler/dependence.hpp"

#include <map>

namespace shardcheck {

Dependence::Dependence(const Graph& graph, std::vector<int> node_of_probe)
    : node_of_probe_(std::move(node_of_probe)) {
  std::map<int, int> stored;
  for (int id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    edges_.insert(edges_.end(), node.operands.begin(), node.operands.end());
    // A gradient is counted as following from its value, though it may not read it.
    if (node.forward >= 0) edges_.push_back(node.forward);
    edges_end_.push_back(int(edges_.size()));
    if (node.as<node::Store>()) stored[node.operands[0]] = id;
  }
  for (int& node : node_of_probe_) {
    if (stored.contains(node)) node = stored.at(node);
  }
}

std::vector<bool> Dependence::downstream_of(const std::vector<int>& sources) const {
  std::vector<bool> reached(edges_end_.size());
  for (const int probe : sources) reached[node_of_probe_[probe]] = true;
  for (size_t node = 0, edge = 0; node < reached.size(); ++node) {
    for (; edge < size_t(edges_end_[node]); ++edge) {
      if (reached[edges_[edge]]) reached[node] = true;
    }
  }
  std::vector<bool> probes;
  for (const int node : node_of_probe_) probes.push_back(reached[node]);
  return probes;
}

std::vector<bool> Dependence::upstream_of(const std::vector<int>& results) const {
  std::vector<bool> reached(edges_end_.size());
  for (const int probe : results) reached[node_of_probe_[probe]] = true;
  for (size_t node = reached.size(); node-- > 0;) {
    for (int edge = node == 0 ? 0 : edges_end_[node - 1]; reached[node] && edge < edges_end_[node];
         ++edge)
      reached[edges_[edge]] = true;
  }
  std::vector<bool> probes;
  for (const int node : node_of_probe_) probes.push_back(reached[node]);
  return probes;
}

}  // namespace shardcheck
