#pragma once

#include "compiler/spec/pipeline.hpp"

namespace shardcheck {

/// When a stage runs one microbatch through one chunk. The unit of time is a forward pass.
struct TimedPass {
  int stage = 0;
  int chunk = 0;
  int microbatch = 0;
  PassKind kind = PassKind::forward;
  int start = 0;
  int length = 0;
};

}  // namespace shardcheck
