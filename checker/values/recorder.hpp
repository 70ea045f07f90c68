#pragma once

#include <map>

#include "compiler/compile.hpp"
#include "core/program/backend.hpp"
#include "core/program/call_log.hpp"

namespace shardcheck {

/// The `order` that a record gives the probe's pieces.
int64_t recorded_order(const Probe& probe);

/// Makes the record of a mesh's run. `mesh` must outlive it.
class Recorder final : public Sink {
 public:
  explicit Recorder(const MeshProgram& mesh);

  void begin_step(const std::vector<DataSource>& sources, const std::vector<Tensor>& data);
  void observe(int probe, int microbatch, int rank, const Tensor& piece) override;

  /// How far rounding may have moved a tensor of this step.
  void set_rounding(const Probe& probe, double rounding);

  /// Adds the calls that `run` made in the step.
  void end_step(const Run& run);

  /// Until this is called, the record is cut short.
  void finish();

  const Record& record() const { return record_; }

 private:
  const MeshProgram& mesh_;
  CallLogger logger_;
  std::vector<SourceLine> probe_sources_;
  std::map<TensorId, double> roundings_;
  Record record_;
  int step_ = -1;
};

}  // namespace shardcheck
