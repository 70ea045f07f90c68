#include "checker/plan/schedule_hang.hpp"

#include <algorithm>

#include "checker/result/evidence.hpp"

namespace shardcheck {

std::optional<Finding> find_schedule_hang(const Spec& spec, const Timetable& timetable) {
  const std::vector<Timetable::Stall>& cycle = timetable.cycle;
  if (cycle.empty()) return std::nullopt;
  const Pipeline& pipeline = spec.pipeline.value();
  const auto stage_of = [&](const Pass& pass) { return pipeline.layout[pass.chunk]; };
  const auto location_of = [&](const Pass& pass) {
    return std::ranges::find(pipeline.written.of_stage[stage_of(pass)], pass,
                             &WrittenSchedule::Entry::pass)
        ->location;
  };
  Finding finding{.kind = FindingKind::hang,
                  .location = location_of(cycle[0].next),
                  .step = 0,
                  .axis = spec.mesh.name(pipeline.axis)};
  auto evidence = std::make_shared<Evidence>();
  std::vector<std::string> stages;
  for (size_t i = 0; i < cycle.size(); ++i) {
    const auto& [next, awaited] = cycle[i];
    std::vector<int> ranks;
    for (int rank = 0; rank < spec.mesh.rank_count(); ++rank) {
      if (spec.mesh.coordinate(rank, pipeline.axis) == stage_of(next)) ranks.push_back(rank);
    }
    finding.ranks.insert(finding.ranks.end(), ranks.begin(), ranks.end());
    stages.push_back(std::to_string(stage_of(next)));
    const Pass& blocking = cycle[(i + 1) % cycle.size()].next;
    const std::string wait = text("{} (line {}) needs {}", next, location_of(next).line(), awaited);
    finding.details.push_back(text(
        "  stage {} ({}): {}, {}", stage_of(next), rank_ranges(ranks), wait,
        blocking == awaited ? "which is waiting too" : text("which comes after {}", blocking)));
    evidence->waits.push_back({rank_ranges(ranks), wait});
    if (finding.fix.empty() && blocking != awaited)
      finding.fix = text("Change the order on one of these stages, as by running {} before {}.",
                         awaited, blocking);
  }
  std::ranges::sort(finding.ranks);
  finding.headline = text("the schedule hangs: stages {} -> {} wait for each other in a cycle",
                          join(stages, " -> "), stages[0]);
  finding.evidence = evidence;
  return finding;
}

}  // namespace shardcheck
