#pragma once

#include <map>
#include <string>
#include <vector>

#include "checker/values/ruling.hpp"

namespace shardcheck {

/// Follows params through the training steps, to hold each update against the change that it makes.
/// A share of the param would not do: in bfloat16 that is far more than a step changes it by.
///
/// Each element may also differ by what it did before the step, by the rounding of its own type,
/// and by what an optimizer such as Adam makes of the difference in its own gradient. Such an
/// optimizer divides by the element's gradient, so one that is noise may go anywhere.
class Updates {
 public:
  /// A value that both sides start from.
  void note_initial(const std::string& name, const Tensor& whole);
  /// Any tensor that may be a param before its update in `step`.
  void note_value(const Comparison& comparison, int step);
  void note_gradient(const Comparison& comparison);

  /// `share` is that of a tensor's magnitude which rounding explains. The ruling stays as it is
  /// if the param's earlier value is not known.
  void judge(Ruling& ruling, int step, double share);

  /// The most by which any param differed, with no fault, as `step` began.
  double drift_before(int step) const;
  double largest_param() const { return largest_param_; }

 private:
  struct Value {
    Tensor expected;
    Pieces pieces;  ///< With no mesh, they equal `expected`.
    Placement placement;
    double replica_gap = 0;
    int step = 0;  ///< The first that starts from it.
  };

  struct Gradients {
    // For each element, over all steps so far.
    std::vector<double> squares;
    std::vector<double> squared_errors;
    int count = 0;
    bool replicas_differ = false;
  };

  class Update;

  std::map<std::string, Value> values_;
  std::map<std::string, Gradients> gradients_;
  std::map<int, double> drifts_;
  double largest_param_ = 0;
};

}  // namespace shardcheck
