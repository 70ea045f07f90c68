#pragma once

#include <map>
#include <string>
#include <vector>

#include "compiler/eval/scope.hpp"
#include "compiler/ops/graph.hpp"

namespace shardcheck {

/// A whole tensor that the reference and the mesh both start from.
struct DataSource {
  std::string name;
  Location location;
  TensorType type;
  bool is_input = false;  ///< Made anew for each training step.
};

/// Builds the two graphs that make the data. Each observes its tensors, with probes that have the
/// role `data`.
class DataBuilder {
 public:
  /// With `widens`, data is rounded to the spec's types and then given as float64.
  DataBuilder(const Spec& spec, Origins& origins, bool widens);

  /// The sources of `definitions`, which are made once. They may see the shapes in `scope`.
  std::vector<int> initial_values(const std::vector<Definition>& definitions,
                                  const std::string& prefix, Scope& scope);

  bool has(const std::string& name) const { return numbers_.contains(name); }
  const std::vector<DataSource>& sources() const { return sources_; }
  Graph& input_graph() { return inputs_; }
  Graph& initial_graph() { return initial_; }

 private:
  void define(const std::vector<Definition>& definitions, const std::string& prefix, Graph& graph,
              Scope& scope, Scope& first_step);
  void add_source(const Named& name, Value value);

  const Spec& spec_;
  bool widens_;
  Graph inputs_;
  Graph initial_;
  std::vector<DataSource> sources_;
  std::map<std::string, int> numbers_;
};

}  // namespace shardcheck
