#pragma once

#include "core/program/backend.hpp"
#include "real/job/launcher.hpp"
#include "real/transport/wire.hpp"

namespace shardcheck::real {

class RealJob;

struct BackendOptions {
  std::string name;  ///< "host" or "cuda"
  double timeout = 120;
  bool shares_gpus = false;
  int threads = 0;  ///< For each rank; 0 shares out the cores.
};

class RealRun : public Run {
 public:
  /// The time of each blocking batch of the last step on `rank`, if the calls were timed.
  virtual const std::vector<double>& call_seconds(int rank) const = 0;
};

/// Runs a mesh as one process a rank. The processes last from one run to the next, and a mesh that
/// is smaller than the job runs on its first ranks. One run is alive at a time.
class RealBackend final : public Backend {
 public:
  /// Under a launcher this process must be rank 0, and the others are awaited here.
  RealBackend(BackendOptions options, std::optional<Launch> launch);
  ~RealBackend() override;

  std::string_view name() const override { return options_.name; }
  std::string description() const override { return description_; }
  std::unique_ptr<Run> start(const MeshProgram& program) override { return load(program, {}); }
  std::unique_ptr<RealRun> load(const MeshProgram& program, CallManner manner);

  /// The launcher's ranks, or else one for each GPU, or else four.
  int natural_size();

  // Of the job that the last run was on.
  std::string host_of(int rank) const;
  bool has_shared_cores() const { return !std::ranges::all_of(hardware_, &Hardware::has_own_core); }
  bool has_shared_gpus() const { return has_shared_gpus_; }

  /// Has every rank exit with this status. Call it after the report is written: a launcher may end
  /// this process as soon as another has exited.
  void end(int status);

 private:
  void require_job(int ranks);
  void open();
  /// Two of the first `ranks` that have the same GPU.
  std::optional<std::pair<int, int>> first_to_share(int ranks) const;
  void require_own_gpus(int ranks) const;
  void describe(int ranks);

  BackendOptions options_;
  std::optional<Launch> launch_;
  std::unique_ptr<RealJob> job_;
  std::optional<std::string> why_unavailable_;
  std::vector<Hardware> hardware_;  // Of each rank, once the job is open.
  std::vector<GroupRanks> groups_;
  std::string description_;
  int gpu_count_ = 0;             // Those that rank 0 sees, once a job has been open.
  bool has_shared_gpus_ = false;  // By any ranks of the job, even idle ones.
};

}  // namespace shardcheck::real
