#pragma once

#include <map>
#include <memory>
#include <vector>

#include "compiler/compile.hpp"
#include "core/program/backend.hpp"

namespace shardcheck {

/// Makes each training step's Data, in turn, on the simulator.
class DataFeed {
 public:
  DataFeed(const Compiled& compiled, Simulator& simulator, Device& device);

  /// Starts again from the first step, with the initial values that `other` has made.
  DataFeed(const DataFeed& other, Simulator& simulator);

  /// By training step and source. A param's is under step 0.
  using Given = std::map<std::pair<int, size_t>, Tensor>;

  /// Uses these tensors in place of the spec's own.
  void replace(Given given) { given_ = std::move(given); }

  /// A tensor for each source.
  std::vector<Tensor> next();

 private:
  const Compiled& compiled_;
  std::vector<Tensor> initial_;
  std::unique_ptr<Run> inputs_;
  Given given_;
  int step_ = 0;
};

}  // namespace shardcheck
