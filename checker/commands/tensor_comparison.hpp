#pragma once

#include <map>
#include <set>

#include "checker/result/result.hpp"
#include "checker/values/recorded_tensors.hpp"
#include "checker/values/value_check.hpp"

namespace shardcheck {

/// A recorded tensor, held against what it should be.
struct TensorTrial {
  /// With no `expected`, only its replicas are held against each other.
  TensorTrial(const RecordedTensor& held, Tensor expected);

  /// Whether any piece could be compared.
  bool is_measured() const { return !errors_by_rank_.empty() || held->is_regular || !held->fits; }

  double error() const;
  double magnitude() const { return comparison_.distance.magnitude; }
  const Tensor& expected() const { return comparison_.expected; }
  bool holds() const;

  /// `probe` is the held tensor's, or one that says more of where it came from.
  Finding diagnosis(Probe probe) const;

  const RecordedTensor* held;
  double bound = 0;

 private:
  void measure_each_rank();
  Finding describe_irregular(const Probe& probe) const;

  Comparison comparison_;
  std::map<int, double> errors_by_rank_;
};

/// Turns the trials of a comparison into its result. They come in the order of findings.
class TrialLog {
 public:
  /// Tensors of plain files are not known to be computed from each other, so each is listed.
  TrialLog(Result& result, bool lists_all) : result_(result), lists_all_(lists_all) {}

  /// `whose` names the side at fault, if it is not the second.
  void add(const TensorTrial& trial, const Probe* in_spec = nullptr, const std::string& whose = {});

  int64_t compared() const { return compared_; }

 private:
  Result& result_;
  bool lists_all_;
  int64_t compared_ = 0;
  std::map<std::string, size_t> summaries_;
  std::set<std::string> faulty_;
};

}  // namespace shardcheck
