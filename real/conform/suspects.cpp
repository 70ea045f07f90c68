#include "real/conform/suspects.hpp"

#include <map>

#include "core/base/text.hpp"

namespace shardcheck::real {

Finding blame_for(const std::vector<WrongCall>& wrong) {
  std::vector<int> receivers;
  GroupRanks common = wrong[0].group;
  std::ranges::sort(common);
  for (const WrongCall& one : wrong) {
    insert_sorted(receivers, one.rank);
    std::erase_if(common, [&](int rank) { return !contains(one.group, rank); });
  }
  Finding finding{FindingKind::value};
  if (receivers.size() == 1) {
    finding.ranks = receivers;
    finding.headline = text("rank {} is wrong: it alone gets wrong results", receivers[0]);
  } else if (common.size() == 1 || common.size() == 2) {
    finding.ranks = common;
    finding.headline = text("{}{} is wrong: results are wrong only in groups that have it",
                            common.size() == 1 ? "" : "the pair of ", rank_ranges(common));
  } else {
    finding.ranks = receivers;
    finding.headline =
        text("{} get wrong results, and no one rank or pair explains them", rank_ranges(receivers));
  }
  GroupRanks group = wrong[0].group;
  std::ranges::sort(group);
  finding.details.push_back(text("The first of {}: {}, among {}, on rank {}.", wrong.size(),
                                 wrong[0].call, rank_ranges(group), wrong[0].rank));
  return finding;
}

std::map<bool, double> median_speeds(const std::vector<PairSpeed>& pairs) {
  std::map<bool, std::vector<double>> speeds;
  for (const PairSpeed& pair : pairs) speeds[pair.crosses_machines].push_back(pair.bytes_a_second);
  std::map<bool, double> medians;
  for (auto& [crosses, all] : speeds) {
    std::ranges::sort(all);
    medians[crosses] = all[all.size() / 2];
  }
  return medians;
}

std::vector<std::string> slow_links(const std::vector<PairSpeed>& pairs) {
  constexpr double times_slower = 4;
  constexpr size_t most_pairs = 8;
  const std::map<bool, double> medians = median_speeds(pairs);
  const auto median_for = [&](const PairSpeed& pair) { return medians.at(pair.crosses_machines); };
  std::vector<PairSpeed> slow;
  std::map<int, std::pair<int, int>> slow_and_all;
  for (const PairSpeed& pair : pairs) {
    const bool is_slow = pair.bytes_a_second * times_slower < median_for(pair);
    if (is_slow) slow.push_back(pair);
    for (const int end : {pair.from, pair.to}) {
      slow_and_all[end].first += is_slow ? 1 : 0;
      ++slow_and_all[end].second;
    }
  }
  std::vector<std::string> sentences;
  for (const auto& entry : slow_and_all) {
    const int rank = entry.first;
    const auto [slow_count, all_count] = entry.second;
    if (slow_count < 3 || 2 * slow_count < all_count) continue;
    sentences.push_back(
        text("rank {} is slow: {} of its {} transfers are under 1/{:g} of the median", rank,
             slow_count, all_count, times_slower));
    std::erase_if(slow,
                  [&](const PairSpeed& pair) { return pair.from == rank || pair.to == rank; });
  }
  std::ranges::sort(slow, {}, &PairSpeed::bytes_a_second);
  slow.resize(std::min(slow.size(), most_pairs));
  for (const PairSpeed& pair : slow) {
    sentences.push_back(
        text("the pair from rank {} to rank {} is slow: {:.3g} GB/s, where the "
             "median is {:.3g}",
             pair.from, pair.to, pair.bytes_a_second / 1e9, median_for(pair) / 1e9));
  }
  return sentences;
}

}  // namespace shardcheck::real
