#pragma once

#include <deque>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "compiler/partition/emitter.hpp"

namespace shardcheck {

/// Lets the backward pass make values again rather than keep them. Each group of forward
/// instructions is repeated as one. It is a module instance or a step that is recomputed, or a
/// gather: of a param at sharding level 3, or of a step that `gather_again` names.
class Recomputer {
 public:
  static constexpr int no_group = -1;

  Recomputer(const Graph& graph, Emitter& emitter) : graph_(graph), emitter_(emitter) {}

  /// The group of a forward node's module or step, if it is recomputed.
  int module_group(const Node& node);

  /// Where the instructions of a new gather are collected.
  SpmdProgram::Sequence* new_gather();

  /// The gather that made `value`, if one did.
  int gather_group_of(const PlacedValue& value);

  /// Where the group's instructions are collected.
  SpmdProgram::Sequence* instructions_of(int group);

  /// The backward pass reads this value as the forward pass left it, though its group is repeated.
  void keep(const PlacedValue& value) { kept_.insert(value.value); }

  /// Emits the group's instructions again, unless that has been done.
  void repeat(int group);

  /// What the backward of a node in `reader`'s group should use for `value`.
  PlacedValue for_backward(PlacedValue value, int reader);

  /// Once the program is complete: takes out the repeats that only kept values would have needed.
  void drop_needless_repeats();

 private:
  struct InstructionGroup {
    const Recomputed* recomputed = nullptr;  // Null for a gather.
    SpmdProgram::Sequence instructions = {};
    bool repeated = false;
    size_t indexed = 0;  // How many of its instructions' results are in `group_of_value_`.
  };

  int group_of(int value);
  int group_to_repeat(int value, int reader);
  int remade(int value, int reader);
  void emit_again(int group);
  void add_repeated_origins(const BlockCode& block);

  const Graph& graph_;
  Emitter& emitter_;
  std::deque<InstructionGroup> groups_;
  std::map<std::pair<int, int>, int> module_groups_;
  std::unordered_map<int, int> group_of_value_;
  std::unordered_map<int, int> copies_;
  std::unordered_set<int> kept_;
  std::vector<int> growing_;           // Groups that may have new instructions.
  std::vector<int> perhaps_needless_;  // The repeated instructions of groups with kept values.
};

}  // namespace shardcheck
