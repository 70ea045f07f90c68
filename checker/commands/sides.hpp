#pragma once

#include <map>

#include "checker/commands/compare.hpp"
#include "checker/diagnosis/record_findings.hpp"

// What the two kinds of comparison, with a record and with a spec, have in common.
namespace shardcheck {

/// A record or a plain file, under the name that the user gave.
struct Side {
  std::string name;
  Record record;
  bool is_plain = false;
};

/// What a comparison has covered, and what it has had to leave out.
struct Coverage {
  struct Gap {
    bool matters = false;  ///< With it, a comparison that finds nothing is inconclusive.
    std::vector<std::string> names;
  };

  void leave_out(const std::string& name, const std::string& why, bool matters);

  /// Keeps the first ruling that is in doubt.
  void note_doubt(const Ruling& ruling, int step);

  std::optional<std::string> doubt;
  std::map<std::string, Gap> gaps;  ///< By reason.
  int64_t tensors = 0;
  int64_t calls = 0;
};

DType coarsest_type(const std::vector<RecordedTensor>& tensors, DType so_far = DType::float64);

/// Of each training step, huge elements aside.
std::map<int, double> largest_gradients(const std::vector<RecordedTensor>& tensors);

/// 0 if no tensor is of a microbatch.
int microbatch_count(const std::vector<RecordedTensor>& tensors);

// Holding the second side's calls against the first's, or against a plan.
void compare_calls(const Side& first, const Side& second, Coverage& coverage, Result& result);
void compare_calls(const MeshProgram& plan, const Side& second, Coverage& coverage, Result& result);

// The same for both tensors and calls.
void compare_records(const Side& first, const Side& second, const CompareOptions& options,
                     Coverage& coverage, Result& result);
void compare_with_spec(const Spec& spec, const Side& second, const CompareOptions& options,
                       Coverage& coverage, Result& result);

/// Holds `second` against `first`, and gives the verdict. Its last note says how much was compared.
Result compare_sides(Side first, Side second, const CompareOptions& options);

}  // namespace shardcheck
