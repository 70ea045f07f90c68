#pragma once

#include <map>
#include <memory>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "core/base/finding.hpp"
#include "core/comm/terms.hpp"
#include "core/ops/device.hpp"
#include "core/program/program.hpp"

namespace shardcheck {

struct RecordedCall;

/// Takes what the ranks report as they run.
class Sink {
 public:
  virtual ~Sink() = default;

  /// `piece` is on the host. Each rank that holds the probe reports once for each microbatch.
  virtual void observe(int probe, int microbatch, int rank, const Tensor& piece) = 0;
};

/// One training step's inputs and initial values, as whole host tensors.
class Data {
 public:
  explicit Data(std::vector<Tensor> sources = {}) : sources_(std::move(sources)) {}
  virtual ~Data() = default;

  const std::vector<Tensor>& sources() const { return sources_; }

  /// Ranks that ask for the same region get the same handle, so their work can be shared.
  virtual Tensor piece(int source, const Region& region);

 private:
  virtual Tensor cut(const Tensor& whole, const Region& region);

  std::vector<Tensor> sources_;
  std::map<std::pair<int, Region>, Tensor> pieces_;
};

/// A program in progress. It keeps the ranks' params and optimizer state between steps.
class Run {
 public:
  virtual ~Run() = default;

  /// Runs the next training step on every rank.
  virtual void step(Data& data, Sink& sink) = 0;

  /// The calls that a real rank made in the last step. Null where they are the plan's own.
  virtual const std::vector<RecordedCall>* issued_calls(int /*rank*/) const { return nullptr; }

  /// Otherwise, the true terms of those of the plan's calls whose sizes came from data, in order.
  virtual std::span<const CallTerms> sized_calls(int /*rank*/) const { return {}; }
};

/// A real rank has died, stalled or returned an error, and the job has been ended.
class RankFailure : public std::runtime_error {
 public:
  explicit RankFailure(Finding finding, bool refused_values = false)
      : std::runtime_error(finding.message()),
        finding(std::move(finding)),
        refused_values(refused_values) {}

  Finding finding;
  bool refused_values;  ///< It met a bad id or divisor, which the spec or the machines gave it.
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string_view name() const = 0;

  /// What the last run's ranks ran on, for the report; empty if the name says it all.
  virtual std::string description() const { return {}; }

  /// `program` must outlive the run, and its calls must have been matched.
  virtual std::unique_ptr<Run> start(const MeshProgram& program) = 0;
};

/// A backend that runs all ranks in this process, and can do so on any device.
class Simulator : public Backend {
 public:
  virtual Device& device() = 0;

  /// `device.launch` is called from several threads at once.
  virtual std::unique_ptr<Run> start_on(const MeshProgram& program, Device& device) = 0;

  std::unique_ptr<Run> start(const MeshProgram& program) final {
    return start_on(program, device());
  }
};

}  // namespace shardcheck
