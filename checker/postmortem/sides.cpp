#include "checker/postmortem/sides.hpp"

#include <algorithm>

#include "checker/calls/wording.hpp"
#include "checker/postmortem/story.hpp"

namespace shardcheck::traces {

std::vector<int> Side::ranks() const {
  std::set<int> known;
  for (const Speaker& who : members) {
    if (who.rank != not_known) known.insert(int(who.rank));
  }
  return {known.begin(), known.end()};
}

std::string Side::line(std::string_view singular, std::string_view plural) const {
  const std::vector<int> known = ranks();
  const std::string who = known.size() == members.size() ? rank_ranges(known)
                          : members.size() == 1          ? name_of(members[0])
                                                         : text("{} processes", members.size());
  return text("  {} {} {}", who, members.size() == 1 ? singular : plural, words);
}

std::vector<Side> sides_of(const std::vector<std::pair<Speaker, std::string>>& said) {
  std::vector<Side> sides;
  std::map<std::string_view, size_t> places;
  for (const auto& [who, words] : said) {
    const auto [place, is_new] = places.try_emplace(words, sides.size());
    if (is_new) sides.push_back({words});
    sides[place->second].members.push_back(who);
  }
  std::ranges::stable_sort(sides, {}, [](const Side& side) { return side.members.size(); });
  return sides;
}

Side minority_of(const std::vector<Side>& sides) {
  Side all;
  if (sides.size() < 2 || sides.back().members.size() == sides[sides.size() - 2].members.size())
    return all;
  for (size_t i = 0; i + 1 < sides.size(); ++i)
    all.members.insert(all.members.end(), sides[i].members.begin(), sides[i].members.end());
  return all;
}

}  // namespace shardcheck::traces
