#pragma once

#include <map>

#include "compiler/partition/partitioner.hpp"
#include "compiler/partition/value_table.hpp"

namespace shardcheck {

/// Adds up and reduces what many nodes, microbatches and stages give to one value.
class GradientReducer {
 public:
  GradientReducer(const Graph& graph, const PartitionOptions& options, Emitter& emitter,
                  ValueTable& values)
      : graph_(graph), options_(options), emitter_(emitter), values_(values) {}

  /// For a GradientSum, an Accumulate and a Total.
  PlacedValue settle(const Node& sum);
  PlacedValue accumulate(const Node& node);
  PlacedValue total(const Node& node);

  /// A node of another section of the same body, on the current stage.
  PlacedValue received(int node);

 private:
  Placement destination(int forward, const Placement& summed) const;
  std::vector<PlacedValue> distinct_terms(const std::vector<int>& nodes);
  bool spans_stages(const std::vector<int>& nodes) const;
  PlacedValue sum_over_stages(const Node& node, const Placement& target, const char* reason);

  const Graph& graph_;
  const PartitionOptions& options_;
  Emitter& emitter_;
  ValueTable& values_;
  std::map<std::pair<int, int>, std::vector<PlacedValue>> accumulators_;  // By value and stage.
};

}  // namespace shardcheck
