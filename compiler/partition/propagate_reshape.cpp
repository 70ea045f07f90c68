#include <algorithm>

#include "compiler/partition/propagate.hpp"

namespace shardcheck {
namespace {

// Dims of the two shapes that hold the same elements, without those of size 1.
struct DimGroup {
  std::vector<int> from;
  std::vector<int> to;
};

std::vector<DimGroup> groups_of(const Shape& from, const Shape& to) {
  std::vector<DimGroup> groups;
  size_t i = 0;
  size_t j = 0;
  size_t from_end = from.size();
  size_t to_end = to.size();
  for (; i < from_end && j < to_end && from[i] == to[j]; ++i, ++j)
    groups.push_back({{int(i)}, {int(j)}});
  while (i < from_end && j < to_end && from[from_end - 1] == to[to_end - 1])
    groups.push_back({{int(--from_end)}, {int(--to_end)}});
  if (element_count(from) == 0) return groups;
  DimGroup open;
  for (int64_t from_count = 1, to_count = 1; i < from_end || j < to_end;) {
    if (i < from_end && (from_count <= to_count || j == to_end)) {
      if (from[i] > 1) open.from.push_back(int(i));
      from_count *= from[i++];
    } else {
      if (to[j] > 1) open.to.push_back(int(j));
      to_count *= to[j++];
    }
    if (from_count == to_count && !open.from.empty()) groups.push_back(std::exchange(open, {}));
  }
  return groups;
}

int64_t count_of(const Shape& shape, const std::vector<int>& dims) {
  int64_t count = 1;
  for (const int dim : dims) count *= shape[dim];
  return count;
}

class DimGroupRule {
 public:
  DimGroupRule(const Shape& from, const Shape& to, const DimGroup& group, const Mesh& mesh,
               Choice& choice)
      : from_(from), to_(to), group_(group), mesh_(mesh), choice_(choice) {}

  // Uneven chunks of the outermost dims line up if each rank's are as many elements in both.
  bool keep_uneven(const Cuts& cuts) {
    const int a = group_.from[0];
    const int b = group_.to[0];
    if (divides_evenly(from_[a], cuts, mesh_) && divides_evenly(to_[b], cuts, mesh_)) return false;
    if (!std::ranges::all_of(cuts, &Cut::is_plain)) return false;
    const int64_t count = count_of(from_, group_.from);
    for (const int rank : mesh_.group(0, axes_of(cuts))) {
      if (piece_length(from_[a], cuts, mesh_, rank) * (count / from_[a]) !=
          piece_length(to_[b], cuts, mesh_, rank) * (count / to_[b])) {
        return false;
      }
    }
    choice_.operands[0].cuts[a] = choice_.result.cuts[b] = cuts;
    return true;
  }

  // An even cut is one digit of the group's flat index: `outer` values lie above it. It is kept if
  // that digit is within one dim of the result.
  void keep_even(const Placement& placement, bool may_stride) {
    int64_t above = 1;
    for (const int dim : group_.from) {
      int64_t outer = above;
      Cuts& kept = choice_.operands[0].cuts[dim];
      for (const Cut& cut : placement.cuts[dim]) {
        Cuts with_it = kept;
        with_it.push_back(cut);
        const bool is_digit = !cut.mirrored && std::ranges::all_of(kept, &Cut::is_plain) &&
                              divides_evenly(from_[dim], with_it, mesh_);
        if (!is_digit || !place_digit(cut.axis, outer * cut.blocks, may_stride)) break;
        kept = with_it;
        outer *= mesh_.size(cut.axis);
      }
      above *= from_[dim];
    }
  }

 private:
  bool place_digit(int axis, int64_t outer, bool may_stride) {
    int64_t above = 1;
    for (const int dim : group_.to) {
      Cuts cuts = choice_.result.cuts[dim];
      const int64_t taken = above * mesh_.group_size(axes_of(cuts));
      above *= to_[dim];
      const int64_t blocks = outer / taken;
      if (outer % taken != 0 || blocks > INT32_MAX || (blocks > 1 && !may_stride) ||
          !std::ranges::all_of(cuts, &Cut::is_plain))
        continue;
      cuts.push_back({axis, int(blocks)});
      if (!divides_evenly(to_[dim], cuts, mesh_)) continue;
      choice_.result.cuts[dim] = cuts;
      return true;
    }
    return false;
  }

  const Shape& from_;
  const Shape& to_;
  const DimGroup& group_;
  const Mesh& mesh_;
  Choice& choice_;
};

}  // namespace

Choice choose_for_reshape(const Shape& from, const Shape& to, const Placement& placement,
                          const Mesh& mesh, bool may_stride) {
  Choice choice{{placement}, placement};
  choice.operands[0].cuts.assign(from.size(), {});
  choice.result.cuts.assign(to.size(), {});
  for (const DimGroup& group : groups_of(from, to)) {
    const Cuts& outermost = placement.cuts[group.from[0]];
    if (group.from.size() == 1 && group.to.size() == 1) {
      choice.operands[0].cuts[group.from[0]] = choice.result.cuts[group.to[0]] = outermost;
      continue;
    }
    DimGroupRule rule(from, to, group, mesh, choice);
    if (!rule.keep_uneven(outermost)) rule.keep_even(placement, may_stride);
  }
  return choice;
}

}  // namespace shardcheck
