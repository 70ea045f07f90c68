#include "checker/postmortem/stacks.hpp"

#include <algorithm>

#include "checker/postmortem/sides.hpp"
#include "checker/result/evidence.hpp"

namespace shardcheck::traces {
namespace {

std::string place_of(const Stack& stack) {
  return stack.code ? text("{} ({})", stack.function, cited(stack.code.place)) : stack.function;
}

// A process may have been dumped more than once.
std::vector<const Stack*> latest_stacks(const Story& story) {
  std::map<std::tuple<Speaker, int64_t>, const Stack*> latest;
  for (const Stack& stack : story.stacks) {
    const bool has_rank = stack.who.rank != not_known;
    latest[{has_rank ? Speaker{.rank = stack.who.rank} : stack.who,
            has_rank || stack.who.pid != not_known ? 0 : stack.quote.moment}] = &stack;
  }
  std::vector<const Stack*> stacks;
  for (const auto& [who, stack] : latest) stacks.push_back(stack);
  return stacks;
}

std::vector<Side> by_place(const std::vector<const Stack*>& stacks) {
  std::vector<std::pair<Speaker, std::string>> said;
  for (const Stack* stack : stacks) said.emplace_back(stack->who, place_of(*stack));
  return sides_of(said);
}

Finding blame_stacks(const Story& story, const std::vector<const Stack*>& odd,
                     const std::vector<const Stack*>& waiting, bool are_outside) {
  Side blamed{are_outside ? "in no collective, while the others wait"
                          : "in another collective than the others"};
  Finding finding{.kind = FindingKind::hang,
                  .location = location_of(odd[0]->code),
                  .details = {story.quoted(odd[0]->quote)},
                  .fix = are_outside
                             ? "See why it stays at that line. Dump it again: if it has moved on, "
                               "it is only slow."
                             : advice_for(Fault::other_kind, TraceSource::log)};
  for (const Stack* stack : odd) {
    blamed.members.push_back(stack->who);
    if (!stack->who.host.empty() && std::ranges::count(finding.hosts, stack->who.host) == 0)
      finding.hosts.push_back(stack->who.host);
  }
  finding.headline = trimmed(blamed.line("is", "are"));
  finding.ranks = blamed.ranks();
  constexpr size_t most_lines = 9;
  for (const Side& side : by_place(odd)) {
    if (finding.details.size() < most_lines / 2)
      finding.details.push_back(side.line("is in", "are in"));
  }
  auto evidence = std::make_shared<Evidence>();
  for (const Side& side : by_place(waiting)) {
    if (finding.details.size() < most_lines)
      finding.details.push_back(side.line("waits in", "wait in"));
    if (!side.ranks().empty())
      evidence->job_waits.push_back({side.ranks(), side.words, finding.ranks});
  }
  finding.evidence = std::move(evidence);
  return finding;
}

}  // namespace

HangVerdict hang_in_stacks(const Story& story) {
  const std::vector<const Stack*> stacks = latest_stacks(story);
  if (stacks.empty()) return {};
  std::vector<const Stack*> waiting;
  std::vector<const Stack*> outside;
  size_t in_collectives = 0;
  for (const Stack* stack : stacks) {
    (stack->doing == Stack::Doing::other ? outside : waiting).push_back(stack);
    if (stack->doing == Stack::Doing::collective) ++in_collectives;
  }
  // Many ranks at one line of their own are more likely to wait there for the GPU, as in `item()`.
  if (!outside.empty() &&
      (outside.size() < waiting.size() || (outside.size() == 1 && in_collectives == 1)))
    return {blame_stacks(story, outside, waiting, /*are_outside=*/true)};
  const std::vector<Side> sides = by_place(stacks);
  if (in_collectives == stacks.size() && sides.size() == 2 && !minority_of(sides).members.empty()) {
    std::vector<const Stack*> odd = stacks;
    std::erase_if(odd, [&](const Stack* stack) { return place_of(*stack) != sides[0].words; });
    std::erase_if(waiting, [&](const Stack* stack) { return place_of(*stack) == sides[0].words; });
    return {blame_stacks(story, odd, waiting, /*are_outside=*/false)};
  }
  return {std::nullopt, text("py-spy's stacks single out no rank, as {}{}",
                             trimmed(sides.back().line("is in", "are in")),
                             sides.size() > 1 ? " and others elsewhere" : "")};
}

}  // namespace shardcheck::traces
