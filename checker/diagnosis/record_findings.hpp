#pragma once

#include <set>

#include "checker/result/result.hpp"
#include "checker/values/judge.hpp"
#include "checker/values/recorded_tensors.hpp"

namespace shardcheck {

/// Turns the rulings on a record's tensors into a result. They come in the order of findings.
class RecordFindings {
 public:
  /// Tensors of plain files are not known to be computed from each other, so each is listed.
  RecordFindings(Result& result, bool lists_all) : result_(result), lists_all_(lists_all) {}

  /// `in_spec` is the spec's probe of the tensor, which says more of where it came from. `whose`
  /// names the side at fault, if it is not the second.
  void add(const RecordedTensor& held, const Ruling& ruling, const Probe* in_spec = nullptr,
           const std::string& whose = {});

  int64_t compared() const { return compared_; }

 private:
  Result& result_;
  bool lists_all_;
  int64_t compared_ = 0;
  std::set<TensorId> faulty_;
};

}  // namespace shardcheck
