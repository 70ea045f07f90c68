#include "cli/real_ranks.hpp"

#include "checker/commands/check.hpp"
#include "cli/flags.hpp"
#include "core/base/files.hpp"
#include "core/base/platform/host_memory.hpp"
#include "core/base/platform/process.hpp"
#include "core/base/stopwatch.hpp"
#include "real/conform/conform.hpp"
#include "real/conform/links.hpp"
#include "real/job/rank.hpp"
#include "sim/simulator.hpp"

namespace shardcheck {

namespace {

class RankProcesses final : public RealRanks {
 public:
  RankProcesses(const real::BackendOptions& options, std::optional<real::Launch> launch)
      : backend_(options, std::move(launch)) {}

  Backend& backend() override { return backend_; }
  Result conform(const ConformOptions& options,
                 const std::function<void(const std::string&)>& print) override;
  void end(int exit_status) override { backend_.end(exit_status); }

 private:
  real::RealBackend backend_;
};

Result RankProcesses::conform(const ConformOptions& options,
                              const std::function<void(const std::string&)>& print) {
  const Stopwatch stopwatch;
  Result result{.spec = "conform", .backend = std::string(backend_.name())};
  try {
    const double bytes = parse_size("--bytes", options.bytes).value();
    const int ranks = options.ranks > 0 ? options.ranks : backend_.natural_size();
    result.mesh = Mesh({"ranks"}, {ranks});
    // This process holds every rank's operand, its result, and the simulator's.
    constexpr double copies = 8;
    if (copies * bytes * ranks > double(available_host_memory()))
      throw Unavailable(text("there is too little memory for --bytes {}", options.bytes));
    const std::string& path = options.hardware_path;
    if (!path.empty()) claim_output(path, real::links_file_format);
    EigenSimulator simulator;
    real::Conformance outcome = real::conform(backend_, simulator,
                                              {.ranks = ranks,
                                               .bytes = int64_t(bytes),
                                               .measures_links = !path.empty(),
                                               .is_quick = options.is_quick},
                                              print);
    result.verdict.findings = std::move(outcome.findings);
    result.verdict.notes = std::move(outcome.notes);
    if (!path.empty() && result.verdict.findings.empty()) {
      if (outcome.links_file.empty())
        throw Unavailable(text("{} is not written, as no transfer could be timed", path));
      write_file(path, outcome.links_file);
    }
  } catch (const RankFailure& failure) {
    result.verdict.findings.push_back(failure.finding);
  } catch (const std::exception&) {
    result = result_of_exception(std::move(result));
  }
  if (!result.verdict.findings.empty()) result.verdict.status = Status::fail;
  result.seconds.total = stopwatch.seconds();
  return result;
}

}  // namespace

void serve_if_started_as_rank() { real::serve_if_started_as_rank(); }

std::unique_ptr<RealRanks> start_real_ranks(const RankOptions& options, int threads) {
  std::optional<real::Launch> launch = real::find_launch(process_variable, options.rendezvous);
  if (launch && launch->rank != 0) real::serve_as_rank(*launch, options.timeout);
  return std::make_unique<RankProcesses>(real::BackendOptions{.name = options.backend,
                                                              .timeout = options.timeout,
                                                              .shares_gpus = options.shares_gpus,
                                                              .threads = threads},
                                         std::move(launch));
}

}  // namespace shardcheck
