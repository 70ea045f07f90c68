#include "cli/real_ranks.hpp"

#include "checker/commands/check.hpp"
#include "core/base/platform/host_memory.hpp"
#include "core/base/platform/process.hpp"
#include "core/base/stopwatch.hpp"
#include "real/conform/conform.hpp"
#include "real/job/rank.hpp"
#include "sim/simulator.hpp"

namespace shardcheck {

std::unique_ptr<real::RealBackend> make_real_backend(const Options& options) {
  if (options.shares_gpus && options.backend != "cuda")
    throw InputError("--share-gpus is for --backend cuda");
  if (options.backend == "sim") return nullptr;
  std::optional<real::Launch> launch = real::find_launch(process_variable, options.rendezvous);
  if (launch && launch->rank != 0) real::serve_as_rank(*launch, options.timeout);
  return std::make_unique<real::RealBackend>(
      real::BackendOptions{options.backend, options.timeout, options.shares_gpus, options.threads},
      std::move(launch));
}

Result conform_backend(real::RealBackend& backend, const Options& options,
                       const std::function<void(const std::string&)>& print) {
  const Stopwatch stopwatch;
  Result result{"conform", {}, options.backend};
  try {
    const double bytes = parse_size("--bytes", options.bytes).value();
    const int ranks = options.ranks > 0 ? options.ranks : backend.natural_size();
    result.mesh = Mesh({"ranks"}, {ranks});
    // This process holds every rank's operand, its result, and the simulator's.
    constexpr double copies = 8;
    if (copies * bytes * ranks > double(available_host_memory()))
      throw Unavailable(text("there is too little memory for --bytes {}", options.bytes));
    EigenSimulator simulator;
    real::Conformance outcome = real::conform(backend, simulator, {ranks, int64_t(bytes)}, print);
    result.verdict.findings = std::move(outcome.findings);
    result.verdict.notes = std::move(outcome.notes);
  } catch (const RankFailure& failure) {
    result.verdict.findings.push_back(failure.finding);
  } catch (const std::exception&) {
    result = result_of_exception(std::move(result));
  }
  if (!result.verdict.findings.empty()) result.verdict.status = Status::fail;
  result.seconds.total = stopwatch.seconds();
  return result;
}

}  // namespace shardcheck
