#pragma once

#include <string>
#include <vector>

#include "compiler/eval/written_call.hpp"
#include "compiler/spec/spec.hpp"

namespace shardcheck {

/// One argument of one call in a block, changed.
struct CallEdit {
  const WrittenCall* call = nullptr;
  std::string parameter;
  std::vector<std::string> words;  ///< Several only for a list of axes.

  /// The call as it would read.
  std::string rewritten() const;

  /// Makes the change wherever the call stands in `spec`.
  void apply_to(Spec& spec) const;
};

/// The edits that might mend a bug, the likeliest kind first: each call with another `backward`,
/// then with another `op`, then over other axes. They point into `calls`.
std::vector<CallEdit> offer_edits(const WrittenCalls& calls, const Mesh& mesh);

}  // namespace shardcheck
