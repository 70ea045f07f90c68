#pragma once

#include <map>
#include <set>
#include <tuple>

#include "checker/result/estimate.hpp"
#include "compiler/schedule/timed_pass.hpp"
#include "core/program/program.hpp"

namespace shardcheck {

/// An entry of a rank's list of ops.
struct ListedOp {
  int origin = 0;

  // For communication:
  std::optional<Collective> call = {};
  Axes axes = {};  ///< In mesh order.
  int64_t bytes = 0;
  bool written = false;
  int stream = 0;
  const char* reason = "";

  // Ranks that differ only in these still count as having the same ops.
  DType dtype = DType::float64;
  Reduction op = Reduction::sum;
  int peer = 0;

  std::string_view name(const std::vector<Origin>& origins) const {
    return call ? to_string(*call) : origins[origin].op;
  }
  bool operator==(const ListedOp& other) const {
    const auto fields = [](const ListedOp& of) {
      return std::tie(of.origin, of.call, of.axes, of.bytes, of.written, of.stream, of.reason);
    };
    return fields(*this) == fields(other);
  }
};

struct MemoryParts {
  double params = 0;
  double grads = 0;
  double optimizer = 0;
  double activations = 0;
};

/// The tensors of one step or param, over all layers and microbatches.
struct TensorGroup {
  std::string name;   ///< `layers.*.q`, `grad(layers.*.w)`
  int64_t count = 0;  ///< Of the layers and microbatches that have some.
  double bytes = 0;
};

/// Live bytes on one rank. Each of its own parts is the most that there is of that kind.
struct Memory : MemoryParts {
  double peak = 0;
  MemoryParts at_peak = {};               ///< These add up to the peak.
  std::vector<TensorGroup> largest = {};  ///< At the peak, largest first.
  double kept_for_backward = 0;           ///< The activations when the backward pass begins.
};

/// The first training step of the ranks that have the same ops.
struct ProgramSummary {
  std::vector<int> ranks;
  std::vector<ListedOp> ops;
  double bytes_sent = 0;
  std::map<std::string, double> bytes_sent_by_axes = {};  ///< As in `dp+tp`.
  Memory memory = {};                                     ///< The worst of those ranks'.
  std::vector<double> bytes_held = {};                    ///< The most from each op to the next.
  uint32_t terms_hash = 0;                                ///< See RankClass.
};

/// Calls that are alike, added up.
struct CallTotal {
  std::string phase;
  std::string op;  ///< With its group: `all_reduce(tp)`.
  std::string serves;
  std::string cause;
  double bytes = 0;
  int64_t count = 1;
  std::set<std::string> terms = {};  ///< Each distinct "float32, op=sum" among them.
};

/// One training step of ranks that make the same calls.
struct RankClass {
  std::vector<int> ranks;
  double bytes_sent = 0;
  std::optional<double> peak_memory = {};
  std::vector<CallTotal> calls = {};
  uint32_t order = 0x811C9DC5;  ///< A hash of the calls as they follow each other.
  uint32_t terms_hash = 0;      ///< Of every term of every call, summed over the ranks.
};

struct TensorSummary {
  TensorId id;
  TensorType type;
  Placement placement;
  std::vector<int> stages = {};  ///< Empty if every stage holds it.
  bool has_placement = true;     ///< A script's pieces have positions instead.
};

struct PipelineSummary {
  std::string axis;
  std::string schedule;
  int chunks = 1;
  int microbatches = 1;
  double bubble = 0;
  std::vector<int> in_flight;
  std::vector<TimedPass> passes;
};

/// What is known of a plan without running it.
struct PlanSummary {
  std::vector<TensorSummary> tensors = {};
  std::vector<Origin> origins = {};
  std::vector<ProgramSummary> programs = {};
  /// In place of `programs`, for a job with no spec.
  std::vector<RankClass> recorded_classes = {};
  std::optional<PipelineSummary> pipeline = {};
  std::optional<Estimate> estimate = {};
  std::optional<double> max_memory = {};  ///< The least that `expect` allows.
  int communicators = 0;
  int most_communicators_on_a_rank = 0;
  int64_t parameters = 0;
  int streams = 1;
  bool sync_batch_norm = true;

  /// The first with the highest peak. There must be one.
  const ProgramSummary& fullest_program() const;
};

}  // namespace shardcheck
