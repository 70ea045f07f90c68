#include "core/mesh/mesh.hpp"

#include <algorithm>

#include "core/base/error.hpp"

namespace shardcheck {

Mesh::Mesh(std::vector<std::string> names, std::vector<int> sizes)
    : names_(std::move(names)), sizes_(std::move(sizes)), strides_(sizes_.size()) {
  for (int axis = axis_count(); axis-- > 0;) {
    strides_[axis] = rank_count_;
    rank_count_ *= sizes_[axis];
  }
}

int Mesh::group_size(const Axes& axes) const {
  int count = 1;
  for (const int axis : axes) count *= sizes_[axis];
  return count;
}

int Mesh::axis_named(std::string_view name) const {
  const auto found = std::find(names_.begin(), names_.end(), name);
  if (found != names_.end()) return int(found - names_.begin());
  std::string hint = suggestion(name, names_);
  if (hint.empty()) {
    hint = names_.empty() ? text("add a mesh, such as `mesh: [{}: 2]`", name)
                          : "its axes are " + join(names_, ", ");
  }
  throw InputError(text("the mesh has no axis `{}`", name), hint);
}

std::string Mesh::label(Axes axes) const {
  std::sort(axes.begin(), axes.end());
  std::vector<std::string> parts;
  for (const int axis : axes) parts.push_back(names_[axis]);
  return join(parts, "+");
}

Axes Mesh::long_axes() const {
  Axes axes;
  for (int axis = 0; axis < axis_count(); ++axis) {
    if (sizes_[axis] > 1) axes.push_back(axis);
  }
  return axes;
}

int Mesh::index_in_group(int rank, const Axes& axes) const {
  int index = 0;
  for (const int axis : axes) index = index * sizes_[axis] + coordinate(rank, axis);
  return index;
}

int Mesh::member(int rank, const Axes& axes, int index) const {
  for (size_t i = axes.size(); i-- > 0;) {
    const int axis = axes[i];
    rank += (index % sizes_[axis] - coordinate(rank, axis)) * strides_[axis];
    index /= sizes_[axis];
  }
  return rank;
}

std::vector<int> Mesh::group(int rank, const Axes& axes) const {
  std::vector<int> members(group_size(axes));
  for (size_t index = 0; index < members.size(); ++index) {
    members[index] = member(rank, axes, int(index));
  }
  return members;
}

std::vector<std::vector<int>> Mesh::groups(const Axes& axes) const {
  std::vector<std::vector<int>> all;
  for (int rank = 0; rank < rank_count_; ++rank) {
    if (index_in_group(rank, axes) == 0) all.push_back(group(rank, axes));
  }
  return all;
}

Mesh Mesh::of_ones() const { return {names_, std::vector<int>(sizes_.size(), 1)}; }

std::string to_string(const Mesh& mesh) {
  std::vector<std::string> parts(mesh.axis_count());
  for (int axis = 0; axis < mesh.axis_count(); ++axis) {
    parts[axis] = text("{}={}", mesh.name(axis), mesh.size(axis));
  }
  return parts.empty() ? "1 rank" : join(parts, " ");
}

bool contains(const std::vector<int>& items, int item) {
  return std::find(items.begin(), items.end(), item) != items.end();
}

void insert_sorted(std::vector<int>& items, int item) {
  const auto place = std::lower_bound(items.begin(), items.end(), item);
  if (place == items.end() || *place != item) items.insert(place, item);
}

}  // namespace shardcheck
