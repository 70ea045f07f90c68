#include <set>

#include "checker/importers/account/group_layout.hpp"
#include "checker/importers/logs/log.hpp"
#include "core/base/text.hpp"

namespace shardcheck::traces {
namespace {

// A report names no group, but its writer's timeout does.
const WatchdogLine* line_of_group(const DesyncReport& report, const Log& log) {
  const WatchdogLine* nearest = nullptr;
  const auto distance = [&](const WatchdogLine& line) {
    return std::abs(line.moment - report.quote.moment);
  };
  for (const WatchdogLine& line : log.watchdog) {
    if (line.group.empty() || line.is_dump_signal || line.group_rank != report.group_rank ||
        (report.who.rank != not_known && line.global_rank != report.who.rank))
      continue;
    if (!nearest || distance(line) < distance(*nearest)) nearest = &line;
  }
  return nearest;
}

GroupLayout layout_of(const DesyncReport& report, const WatchdogLine* named, const Log& log) {
  GroupLayout layout;
  if (named ? named->is_world : report.who.rank <= report.group_rank) layout.add(1, 1);
  layout.add(report.group_rank, report.who.rank);
  for (const WatchdogLine& line : log.watchdog) {
    if (named && line.group == named->group) layout.add(line.group_rank, line.global_rank);
  }
  return layout;
}

}  // namespace

Trace trace_of_desync_reports(const Log& log) {
  Trace trace{.source = TraceSource::log, .library = KnownLibrary::nccl};
  std::set<std::string> groups;
  for (const DesyncReport& report : log.account.desync_reports) {
    const WatchdogLine* named = line_of_group(report, log);
    TracedGroup group{named ? named->group : "an unnamed group"};
    if (report.members.empty() || !groups.insert(group.name).second) continue;
    const GroupLayout layout = layout_of(report, named, log);
    const int line = trace.lines.number({log.files[report.quote.file], report.quote.line});
    const int size = report.members.rbegin()->first + 1;
    for (int index = 0; index < size && layout.rank_of(index); ++index) {
      const int rank = *layout.rank_of(index);
      const auto state = report.members.find(index);
      if (state == report.members.end()) {
        group.absent.push_back(rank);
        continue;
      }
      const auto& [sequence, is_finished, call] = state->second;
      TracedMember& member = group.members.emplace_back(TracedMember{rank});
      if (sequence == 0) continue;
      member.begins_late = true;
      member.calls = {{.sequence = sequence,
                       .moment = report.quote.moment,
                       .position = int(groups.size()),
                       .terms = trace.terms.number({.kind = pytorch_kind(call)}),
                       .line = line,
                       .state = is_finished ? CallState::finished : CallState::timed_out}};
    }
    if (std::ssize(group.members) + std::ssize(group.absent) < size) {
      trace.notes.push_back(
          text("the desync report at {} numbers the ranks within {}, and the log does not show "
               "their global ranks",
               log.account.cited(report.quote), group.name));
      continue;
    }
    trace.rank_count = std::max(trace.rank_count, group.members.back().rank + 1);
    trace.groups.push_back(std::move(group));
  }
  return trace;
}

}  // namespace shardcheck::traces
