#include "sim/simulator.hpp"

#include <algorithm>
#include <boost/container/flat_map.hpp>
#include <numeric>

#include "core/base/error.hpp"
#include "core/program/executor.hpp"
#include "sim/exchange.hpp"
#include "sim/fusion/fusion.hpp"
#include "sim/sharing_device.hpp"

namespace shardcheck {
namespace {

// Ranks run in waves. In each, those at the same place in the same program go together to their
// next call, so that equal work is seen at the same time and done once. Then the calls are matched.
class Simulation final : public Run {
 public:
  Simulation(const MeshProgram& programs, Device& device)
      : origins_(programs.origins),
        programs_{.mesh = programs.mesh,
                  .distinct = programs.distinct,
                  .program_of_rank = programs.program_of_rank,
                  .origins = {},
                  .probes = {}},
        device_(device),
        sharing_(device),
        exchange_(programs_, origins_, device) {
    if (device.fuses()) {
      for (Program& program : programs_.distinct) fuse(program, programs.microbatches);
    }
    executors_.reserve(size_t(programs.mesh.rank_count()));
    for (int rank = 0; rank < programs.mesh.rank_count(); ++rank)
      executors_.emplace_back(programs_, rank);
  }

  void step(Data& data, Sink& sink) override {
    Ranks ready(executors_.size());
    std::iota(ready.begin(), ready.end(), 0);
    for (Executor& executor : executors_) executor.begin_step();
    exchange_.begin_step();
    while (!ready.empty()) {
      boost::container::flat_map<std::pair<int, size_t>, Ranks> cohorts;
      for (const int rank : ready) {
        cohorts[{programs_.program_of_rank[rank], executors_[rank].position()}].push_back(rank);
      }
      for (const auto& [place, ranks] : cohorts) run_to_next_call(ranks, data, sink);
      ready = exchange_.make_calls(ready, executors_);
    }
    ensure(std::ranges::all_of(executors_, &Executor::finished), "the simulated ranks hang");
  }

  std::span<const CallTerms> sized_calls(int rank) const override {
    return exchange_.sized_calls(rank);
  }

 private:
  void run_to_next_call(const Ranks& ranks, Data& data, Sink& sink) {
    const Executor& leader = executors_[ranks.front()];
    Device& device = ranks.size() == 1 ? device_ : sharing_;
    while (!leader.finished() && !leader.next().call()) {
      at_location(origins_[leader.next().origin].location, [&] {
        for (const int rank : ranks) executors_[rank].run_local(device, data, sink);
        sharing_.flush();
      });
    }
  }

  const std::vector<Origin>& origins_;
  MeshProgram programs_;  // A copy, which fusion rewrites.
  Device& device_;
  SharingDevice sharing_;
  std::vector<Executor> executors_;
  Exchange exchange_;
};

}  // namespace

std::unique_ptr<Run> EigenSimulator::start_on(const MeshProgram& program, Device& device) {
  return std::make_unique<Simulation>(program, device);
}

}  // namespace shardcheck
