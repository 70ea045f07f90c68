#include "checker/estimate/estimate.hpp"

#include <algorithm>

#include "checker/estimate/clock.hpp"

namespace shardcheck {
namespace {

// The ids of the largest integer input. With none, each vector along the last dim of an input.
double tokens_in_a_step(const std::vector<DataSource>& sources) {
  int64_t ids = 0;
  int64_t vectors = 0;
  for (const DataSource& source : sources) {
    const Shape& shape = source.type.shape;
    if (!source.is_input || shape.empty()) continue;
    if (is_integer(source.type.dtype)) ids = std::max(ids, source.type.count());
    vectors = std::max(vectors, element_count(with_dim(shape, int(shape.size()) - 1, 1)));
  }
  return double(ids > 0 ? ids : vectors);
}

TimeSpent mean_over_ranks(const std::vector<Track>& tracks, int ranks) {
  TimeSpent mean;
  for (const Track& track : tracks) {
    const double share = double(track.ranks.size()) / ranks;
    for (const auto part : {&TimeSpent::compute, &TimeSpent::launches, &TimeSpent::bubble})
      mean.*part += share * (track.spent.*part);
    for (const auto& [axes, seconds] : track.spent.traffic) mean.traffic[axes] += share * seconds;
  }
  return mean;
}

// A class may have several programs, which differ only in the sizes of their pieces.
std::vector<Track> one_for_each_class(std::vector<Track> tracks, const MeshProgram& programs,
                                      const PlanSummary& plan) {
  std::vector<Track> kept;
  for (const ProgramSummary& ranks : plan.programs) {
    kept.push_back(std::move(tracks[programs.program_of_rank[ranks.ranks[0]]]));
    kept.back().ranks = ranks.ranks;
  }
  return kept;
}

}  // namespace

double device_memory(const Hardware& hardware, double live, int communicators) {
  return live * (1 + hardware.slack) + hardware.context + communicators * hardware.buffers;
}

Estimate estimate_plan(const Spec& spec, const Compiled& compiled, const PlanSummary& plan) {
  const Hardware& hardware = spec.hardware.value();
  const int ranks = spec.mesh.rank_count();
  TimedStep step = time_step(spec, compiled.mesh);
  double seconds_at_peak = 0;
  for (const auto& [type, flops] : compiled.model_flops)
    seconds_at_peak += flops / hardware.peak_flops(type) / ranks;
  return {.gpu = hardware.gpu,
          .memory = device_memory(hardware, plan.fullest_program().memory.peak,
                                  plan.most_communicators_on_a_rank),
          .memory_limit = hardware.memory,
          .step_seconds = step.seconds,
          .tokens = tokens_in_a_step(compiled.sources),
          .mfu = step.seconds > 0 ? seconds_at_peak / step.seconds : 0,
          .spent = mean_over_ranks(step.tracks, ranks),
          .tracks = one_for_each_class(std::move(step.tracks), compiled.mesh, plan)};
}

}  // namespace shardcheck
