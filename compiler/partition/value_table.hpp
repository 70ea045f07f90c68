#pragma once

#include <vector>

#include "compiler/partition/propagate.hpp"
#include "compiler/partition/recomputer.hpp"

namespace shardcheck {

/// Where each node's value is held. It makes a redistribution once and reuses it.
///
/// Constants and broadcasts are deferred: they are made only when asked for, and then directly in
/// the placement that is wanted, so a causal mask is never whole and a broadcast never travels.
class ValueTable {
 public:
  ValueTable(const Graph& graph, Emitter& emitter, Recomputer& recomputer, int microbatches,
             Stages all_stages);

  /// The node's value is `placed`, on the emitter's current stages.
  void set(int node, PlacedValue placed);
  void defer(int node, Placement placement);

  bool is_deferred(int node) const { return entries_[node].deferred; }
  const Stages& stages(int node) const { return entries_[node].stages; }

  /// As it was computed.
  const PlacedValue& original(int node) const { return entries_[node].versions.at(0).placed; }

  /// The placement that the next op sees: a reduced copy's, if there is one.
  const Placement& placement(int node) const;

  /// The value in that placement, on the emitter's current stages.
  PlacedValue get(int node, const Placement& target, const char* reason);
  PlacedValue get(int node) { return get(node, Placement(placement(node)), ""); }

  /// Emits a primitive, given its operands as `choice` places them.
  PlacedValue emit_primitive(const Node& node, Op op, std::vector<PlacedValue> operands,
                             const Choice& choice);

  /// Gives a variable its register, and its first value.
  void create_variable(int node, const Placement& placement);

 private:
  struct Version {
    PlacedValue placed;
    Stages stages;
    int body;
  };

  struct Entry {
    std::vector<Version> versions;
    Stages stages;
    bool deferred = false;
    Placement when_deferred;
  };

  int current_body() const;
  bool is_visible(const Version& version) const;
  PlacedValue remember(int node, PlacedValue placed);
  PlacedValue nearest(int node, const Placement& target);
  PlacedValue make_deferred(int node, const Placement& target, const char* reason);

  const Graph& graph_;
  Emitter& emitter_;
  Recomputer& recomputer_;
  int microbatches_;
  Stages all_stages_;
  std::vector<Entry> entries_;
};

}  // namespace shardcheck
