#include "real/conform/call_trials.hpp"

#include <cmath>
#include <set>

#include "core/base/hash.hpp"
#include "core/base/text.hpp"
#include "core/tensor/elements.hpp"

namespace shardcheck::real {
namespace {

bool has_root(Collective kind) { return kind_info(kind).root != RootMeaning::none; }

std::vector<GroupRanks> grouped_by(int ranks, const std::function<int(int)>& group_of) {
  std::map<int, GroupRanks> by_number;
  for (int rank = 0; rank < ranks; ++rank) by_number[group_of(rank)].push_back(rank);
  std::vector<GroupRanks> groups;
  groups.reserve(by_number.size());
  for (const auto& [number, group] : by_number) groups.push_back(group);
  return groups;
}

// Between them, the halves and the alternate ranks tell any rank of a few from the others.
std::set<std::vector<GroupRanks>> groupings(int ranks) {
  return {grouped_by(ranks, [](int /*rank*/) { return 0; }),
          grouped_by(ranks, [&](int rank) { return 2 * rank / ranks; }),
          grouped_by(ranks, [](int rank) { return rank % 2; }),
          grouped_by(ranks, [](int rank) { return std::min(rank, 1); })};
}

// Of each three elements, one is NaN on a single member, one on all members, and one on none.
Tensor with_nans(const Tensor& tensor, int index, int members) {
  std::vector<double> values = values_of<double>(tensor);
  for (size_t i = 0; i < values.size(); ++i) {
    if (i % 3 == 1 || (i % 3 == 0 && int(i / 3 % members) == index)) values[i] = NAN;
  }
  return tensor_of(tensor.type(), values);
}

// bfloat16 holds every whole number up to 256, so every partial sum is exact in any order. In a
// larger group than that, the members take turns to give anything.
Tensor operand_values(const CallTrial& trial, const TensorType& type, int number, int rank,
                      int index, int members) {
  constexpr int exact = 256;
  const bool sits_out = reduces(trial.kind) && (index + number) % members >= exact;
  const int limit = reduces(trial.kind) ? std::max(exact / members, 1) : exact;
  Tensor values =
      patterned(type, mix_hash(uint64_t(number), uint64_t(rank) << 20), sits_out ? 0 : limit);
  return trial.has_nans ? with_nans(values, index, members) : values;
}

void add_member(Script& script, const CallTrial& trial, const GroupRanks& group, int index,
                int number) {
  using enum Collective;
  const int rank = group[index];
  const auto members = int(group.size());
  Call call{.kind = trial.kind, .axes = {0}, .among = group, .op = trial.op};
  const int64_t part = chunk_of(trial.count, members, index).length;
  TensorType operand{trial.dtype, {trial.kind == all_gather ? part : trial.count}};
  TensorType result{trial.dtype, {trial.kind == reduce_scatter ? part : trial.count}};
  if (has_root(trial.kind)) call.peer = trial.from_last ? members - 1 : 0;
  if (trial.kind == shift && !trial.from_last) call.peer = 1 % members;
  if (trial.kind == send)
    call = {.kind = index == 0 ? send : recv, .axes = {0}, .peer = group[1 - index]};
  if (trial.kind == barrier) result.shape = {};
  if (trial.kind == all_to_all) {
    call.split_dim = 1;
    operand.shape = {chunk_of(trial.rows, members, index).length, trial.count};
    result.shape = {trial.rows, part};
  }
  std::vector<int> operands;
  if (call.kind != recv && call.kind != barrier)
    operands = {script.feed(rank, operand_values(trial, operand, number, rank, index, members))};
  script.check(rank, script.add(rank, call, operands, result), number);
}

}  // namespace

const GroupRanks& CallTrial::group_of(int rank) const {
  return *std::ranges::find_if(groups,
                               [&](const GroupRanks& group) { return contains(group, rank); });
}

std::string to_string(const CallTrial& trial) {
  return text("{} of {} {}{}{}", trial.kind, trial.count * trial.rows, trial.dtype,
              trial.has_nans ? " with NaNs" : "",
              reduces(trial.kind) ? text(", op={}", trial.op) : "");
}

std::vector<CallTrial> small_trials(Collective kind, int ranks) {
  using enum DType;
  using enum Reduction;
  std::vector<CallTrial> trials;
  for (std::vector<GroupRanks> groups : groupings(ranks)) {
    if (kind == Collective::barrier) {
      trials.push_back({.kind = kind, .count = 1, .groups = groups});
      continue;
    }
    // The last size divides evenly in every group, so it takes the library's own collective.
    const auto even = int64_t(groups[0].size() * groups.back().size());
    if (kind == Collective::send) {
      std::erase_if(groups, [](const GroupRanks& group) { return group.size() < 2; });
      for (GroupRanks& group : groups) group = {group.back(), group.front()};
      if (groups.empty()) continue;
    }
    for (const DType dtype : {float64, float32, bfloat16, float16, int64, boolean}) {
      for (const Reduction op :
           reduces(kind) ? std::vector{sum, avg, max, min} : std::vector{sum}) {
        if (!adds(op) && is_floating(dtype)) {
          trials.push_back({.kind = kind,
                            .dtype = dtype,
                            .op = op,
                            .count = 3 * even,
                            .has_nans = true,
                            .groups = groups});
        }
        for (const int64_t count : {int64_t{0}, int64_t{1}, int64_t{37}, 2 * even}) {
          const int64_t rows =
              kind == Collective::all_to_all ? std::min(count, even + count % 2) : 1;
          trials.push_back({.kind = kind,
                            .dtype = dtype,
                            .op = op,
                            .count = count,
                            .rows = rows,
                            .from_last = false,
                            .groups = groups});
          if (has_root(kind))
            trials.push_back({.kind = kind,
                              .dtype = dtype,
                              .op = op,
                              .count = count,
                              .rows = rows,
                              .from_last = true,
                              .groups = groups});
        }
      }
    }
  }
  return trials;
}

std::vector<CallTrial> few_small_trials(Collective kind, int ranks) {
  std::vector<CallTrial> all = small_trials(kind, ranks);
  std::erase_if(all, [](const CallTrial& trial) { return trial.groups.size() > 1; });
  std::set<std::string> covered;
  const auto novelty = [&](const CallTrial& trial) {
    // An empty call never reaches the library, and one element may hide a wrong type or root.
    std::vector<std::string> traits{text("size {} {}", trial.count, trial.has_nans)};
    if (trial.count > 1) {
      traits.push_back(text("type {}", trial.dtype));
      traits.push_back(text("root {}", trial.from_last));
      if (is_floating(trial.dtype)) traits.push_back(text("op {} {}", trial.op, trial.has_nans));
    }
    std::erase_if(traits, [&](const std::string& trait) { return covered.contains(trait); });
    return traits;
  };
  std::vector<CallTrial> few;
  while (!all.empty()) {
    const CallTrial& best = *std::ranges::max_element(
        all, {}, [&](const CallTrial& trial) { return novelty(trial).size(); });
    const std::vector<std::string> traits = novelty(best);
    if (traits.empty()) break;
    covered.insert(traits.begin(), traits.end());
    few.push_back(best);
  }
  return few;
}

CallTrial large_trial(Collective kind, DType dtype, int ranks, int64_t bytes) {
  const int64_t count = std::max<int64_t>(bytes / size_of(dtype) / ranks, 1) * ranks;
  return {.kind = kind,
          .dtype = dtype,
          .count = count,
          .rows = kind == Collective::all_to_all ? ranks : 1,
          .groups = grouped_by(ranks, [](int /*rank*/) { return 0; })};
}

std::vector<CallTrial> pair_trials(int ranks, int64_t bytes) {
  constexpr int most_for_all_pairs = 8;
  std::vector<CallTrial> trials;
  for (int gap = 1; gap < ranks; gap = ranks <= most_for_all_pairs ? gap + 1 : 2 * gap) {
    for (int from = 0; from < ranks; ++from) {
      trials.push_back({.kind = Collective::send,
                        .count = std::max<int64_t>(bytes / 4, 1),
                        .groups = {{from, (from + gap) % ranks}}});
    }
  }
  return trials;
}

void add_trial(Script& script, const CallTrial& trial, int number) {
  for (const GroupRanks& group : trial.groups) {
    for (int index = 0; index < int(group.size()); ++index)
      add_member(script, trial, group, index, number);
  }
}

}  // namespace shardcheck::real
