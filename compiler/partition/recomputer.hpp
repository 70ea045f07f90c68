#pragma once

#include <deque>
#include <map>
#include <unordered_map>

#include "compiler/partition/emitter.hpp"

namespace shardcheck {

/// Lets the backward pass make values again rather than keep them: a module that is recomputed, or
/// a param that sharding level 3 gathers for each pass. Each is a group of forward instructions.
class Recomputer {
 public:
  static constexpr int no_group = -1;

  explicit Recomputer(Emitter& emitter) : emitter_(emitter) {}

  /// The group of a forward node's module, if it is recomputed.
  int module_group(const Node& node);
  int new_param_group();

  /// The param group that made `value`, if one did.
  int param_group_of(const PlacedValue& value);

  /// Where the group's instructions are collected.
  SpmdProgram::Sequence* instructions_of(int group);

  /// Emits the group's instructions again, unless that has been done.
  void repeat(int group);

  /// What the backward of a node in `reader`'s group should use for `value`.
  PlacedValue for_backward(PlacedValue value, int reader);

 private:
  struct InstructionGroup {
    bool is_param = false;
    SpmdProgram::Sequence instructions = {};
    bool repeated = false;
    size_t indexed = 0;  // How many of its instructions' results are in `group_of_value_`.
  };

  int group_of(int value);
  int remade(int value, int reader);
  void add_repeated_origins(const BlockCode& block);

  Emitter& emitter_;
  std::deque<InstructionGroup> groups_;
  std::map<std::pair<int, int>, int> module_groups_;
  std::unordered_map<int, int> group_of_value_;
  std::unordered_map<int, int> copies_;
  std::vector<int> growing_;  // Groups that may have new instructions.
};

}  // namespace shardcheck
