#include "checker/importers/dumps/progress.hpp"

#include <algorithm>

#include "checker/importers/text/fields.hpp"

namespace shardcheck::traces {

// Names and ids both rise as groups are made. So if each group has a status, they are in one order.
void assign_statuses(Dump& dump, const std::map<int64_t, GroupStatus>& statuses,
                     const std::map<int, int64_t>& id_of_group) {
  std::map<int64_t, int> by_name;
  for (size_t group = 0; group < dump.groups.size(); ++group) {
    std::string_view name = dump.groups[group].name;
    const int64_t number = take_number(name);
    if (number != not_known && name.empty()) by_name[number] = int(group);
  }
  std::map<int, int64_t> in_order;
  if (by_name.size() == dump.groups.size() && by_name.size() == statuses.size()) {
    auto status = statuses.begin();
    for (const auto& [number, group] : by_name) in_order[group] = (status++)->first;
  }
  const bool fits_entries = std::ranges::includes(in_order, id_of_group);
  for (const auto& [group, id] : fits_entries ? in_order : id_of_group) {
    if (const auto status = statuses.find(id); status != statuses.end())
      dump.groups[group].status = status->second;
  }
}

void add_last_finished_calls(TracedGroup& group, const std::map<int, GroupStatus>& status_of_rank) {
  int64_t last_unfinished = not_known;
  for (const TracedMember& member : group.members) {
    if (!member.calls.empty() && is_unfinished(member.calls.back().state))
      last_unfinished = std::max(last_unfinished, member.calls.back().sequence);
  }
  for (TracedMember& member : group.members) {
    const auto found = status_of_rank.find(member.rank);
    if (found == status_of_rank.end() || last_unfinished == not_known) continue;
    const auto [enqueued, completed] = found->second;
    // The numbers are those of transfers if the last work was one, and then they fit no call.
    const bool fits = member.calls.empty() ? completed == enqueued && completed <= last_unfinished
                                           : enqueued == member.calls.back().sequence &&
                                                 completed < member.calls[0].sequence;
    if (!fits || completed < 1) continue;
    member.calls.insert(member.calls.begin(),
                        {.sequence = completed, .position = -1, .state = CallState::finished});
    member.begins_late = true;
  }
}

}  // namespace shardcheck::traces
