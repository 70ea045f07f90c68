#pragma once

#include <string>
#include <vector>

#include "core/base/location.hpp"

namespace shardcheck {

/// One argument of one call in a block, changed. It is how a fix is tried.
struct CallEdit {
  Location call;
  std::string parameter;           ///< `backward`, `op` or `axis`.
  std::vector<std::string> words;  ///< Several only for a list of axes.
  Location argument;               ///< Unknown if the call leaves the argument out.

  /// The call as it would read.
  std::string rewritten() const;
};

/// A call in a block, with the changes to it that might mend a bug.
struct WrittenCall {
  Location location;
  std::string function;
  std::string step;
  std::vector<int> axes;
  std::vector<CallEdit> alternatives;
};

using WrittenCalls = std::vector<WrittenCall>;

}  // namespace shardcheck
