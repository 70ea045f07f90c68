#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace shardcheck {

/// Indices of mesh axes. The ranks of a group over them are numbered row-major, in this order.
using Axes = std::vector<int>;

/// No job is larger, so a greater number is not a rank.
constexpr int most_ranks = 1 << 20;

/// Named axes, over which ranks are numbered row-major.
class Mesh {
 public:
  Mesh() = default;
  Mesh(std::vector<std::string> names, std::vector<int> sizes);

  int rank_count() const { return rank_count_; }
  int axis_count() const { return int(sizes_.size()); }
  const std::vector<std::string>& names() const { return names_; }
  const std::string& name(int axis) const { return names_[axis]; }
  int size(int axis) const { return sizes_[axis]; }
  int group_size(const Axes& axes) const;

  /// Throws InputError if there is no such axis.
  int axis_named(std::string_view name) const;

  /// "dp+tp", in mesh order.
  std::string label(Axes axes) const;

  /// The axes with more than one rank.
  Axes long_axes() const;

  int coordinate(int rank, int axis) const { return rank / strides_[axis] % sizes_[axis]; }

  /// `rank`'s number in its group over `axes`.
  int index_in_group(int rank, const Axes& axes) const;

  /// The member with that number of `rank`'s group over `axes`.
  int member(int rank, const Axes& axes, int index) const;
  std::vector<int> group(int rank, const Axes& axes) const;
  std::vector<std::vector<int>> groups(const Axes& axes) const;

  /// The same axes, each of size 1.
  Mesh of_ones() const;

  bool operator==(const Mesh&) const = default;

 private:
  std::vector<std::string> names_;
  std::vector<int> sizes_;
  std::vector<int> strides_;
  int rank_count_ = 1;
};

/// "dp=2 tp=4"
std::string to_string(const Mesh& mesh);

bool contains(const std::vector<int>& items, int item);

/// Adds `item` to an ascending list that may already have it.
void insert_sorted(std::vector<int>& items, int item);

}  // namespace shardcheck
