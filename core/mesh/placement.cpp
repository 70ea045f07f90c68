#include "core/mesh/placement.hpp"

#include <algorithm>
#include <array>

#include "core/base/text.hpp"

namespace shardcheck {
namespace {

constexpr std::array<std::string_view, 4> reduction_names{"sum", "avg", "max", "min"};

}  // namespace

int Placement::dim_cut_by(int axis) const {
  for (size_t dim = 0; dim < cuts.size(); ++dim) {
    for (const Cut& cut : cuts[dim]) {
      if (cut.axis == axis) return int(dim);
    }
  }
  return -1;
}

std::optional<Cut> Placement::cut_by(int axis) const {
  for (const Cuts& of_dim : cuts) {
    for (const Cut& cut : of_dim) {
      if (cut.axis == axis) return cut;
    }
  }
  return std::nullopt;
}

std::optional<Reduction> Placement::partial_on(int axis) const {
  for (const Partial& partial : partials) {
    if (partial.axis == axis) return partial.op;
  }
  return std::nullopt;
}

Axes Placement::cut_axes() const {
  Axes axes;
  for (const Cuts& of_dim : cuts) {
    for (const Cut& cut : of_dim) axes.push_back(cut.axis);
  }
  return axes;
}

Axes Placement::partial_axes() const {
  Axes axes;
  for (const Partial& partial : partials) axes.push_back(partial.axis);
  return axes;
}

Placement Placement::unrouted() const {
  Placement plain = *this;
  for (Cuts& of_dim : plain.cuts) {
    if (is_routed(of_dim)) of_dim.clear();
  }
  return plain;
}

bool Placement::has_routed_cuts() const { return std::ranges::any_of(cuts, is_routed); }

void Placement::replicate(int axis) {
  for (Cuts& of_dim : cuts) std::erase_if(of_dim, [&](const Cut& cut) { return cut.axis == axis; });
  std::erase_if(partials, [&](const Partial& partial) { return partial.axis == axis; });
}

void Placement::make_partial(int axis, Reduction op) {
  replicate(axis);
  const Partial added{axis, op};
  partials.insert(std::lower_bound(partials.begin(), partials.end(), added), added);
}

void Placement::adopt(int axis, const Placement& other) {
  replicate(axis);
  if (const auto op = other.partial_on(axis)) make_partial(axis, *op);
  if (const auto cut = other.cut_by(axis)) cuts[other.dim_cut_by(axis)].push_back(*cut);
}

std::string_view to_string(Reduction op) { return reduction_names.at(size_t(op)); }

std::optional<Reduction> parse_reduction(std::string_view name) {
  const std::string lower = lower_case(name.substr(name.rfind('.') + 1));  // Also ReduceOp.SUM.
  for (size_t i = 0; i < reduction_names.size(); ++i) {
    if (reduction_names[i] == lower) return Reduction(i);
  }
  return std::nullopt;
}

std::string describe_axis(const Placement& placement, int axis) {
  if (const auto op = placement.partial_on(axis)) return text("partial({})", *op);
  const std::optional<Cut> cut = placement.cut_by(axis);
  if (!cut) return "replicate";
  const int dim = placement.dim_cut_by(axis);
  if (cut->by_expert) return "grouped";
  if (cut->blocks == 1) return text("shard({})", dim);
  return cut->mirrored ? text("zigzag({})", dim) : text("strided({}, {})", dim, cut->blocks);
}

std::string describe(const Placement& placement, const Mesh& mesh) {
  std::vector<std::string> parts;
  for (int axis = 0; axis < mesh.axis_count(); ++axis) {
    if (placement.is_replicated_on(axis)) continue;
    parts.push_back(text("{}: {}", mesh.name(axis), describe_axis(placement, axis)));
  }
  return parts.empty() ? "replicated" : "{" + join(parts, ", ") + "}";
}

Axes axes_of(const Cuts& cuts) {
  Axes axes;
  for (const Cut& cut : cuts) axes.push_back(cut.axis);
  return axes;
}

bool divides_evenly(int64_t size, const Cuts& cuts, const Mesh& mesh) {
  if (is_routed(cuts)) return false;
  for (const Cut& cut : cuts) {
    if (size % (int64_t(mesh.size(cut.axis)) * cut.blocks) != 0) return false;
    size /= mesh.size(cut.axis);
  }
  return true;
}

Axes uneven_axes(const Shape& whole, const Placement& placement, const Mesh& mesh) {
  Axes axes;
  for (size_t dim = 0; dim < whole.size(); ++dim) {
    if (divides_evenly(whole[dim], placement.cuts[dim], mesh)) continue;
    for (const Cut& cut : placement.cuts[dim]) insert_sorted(axes, cut.axis);
  }
  return axes;
}

Segments chunk_segments(int64_t size, const Cut& cut, int parts, int index) {
  Segments segments;
  const int64_t width = size / cut.blocks;
  for (int block = 0; block < cut.blocks; ++block) {
    const bool reversed = cut.mirrored && block % 2 == 1;
    const Interval chunk = chunk_of(width, parts, reversed ? parts - 1 - index : index);
    append(segments, {block * width + chunk.start, chunk.length});
  }
  return segments;
}

Segments piece_segments(int64_t size, const Cuts& cuts, const Mesh& mesh, int rank) {
  Segments segments;
  append(segments, {0, size});
  for (const Cut& cut : cuts) {
    segments = select(segments, chunk_segments(total_length(segments), cut, mesh.size(cut.axis),
                                               mesh.coordinate(rank, cut.axis)));
  }
  return segments;
}

// A cut with several blocks always divides evenly, so it gives the length that a plain one does.
int64_t piece_length(int64_t size, const Cuts& cuts, const Mesh& mesh, int rank) {
  if (is_routed(cuts)) return cuts[0].rows;
  for (const Cut& cut : cuts) {
    size = chunk_of(size, mesh.size(cut.axis), mesh.coordinate(rank, cut.axis)).length;
  }
  return size;
}

Shape piece_shape(const Shape& whole, const Placement& placement, const Mesh& mesh, int rank) {
  Shape shape(whole.size());
  for (size_t dim = 0; dim < whole.size(); ++dim) {
    shape[dim] = piece_length(whole[dim], placement.cuts[dim], mesh, rank);
  }
  return shape;
}

Region piece_region(const Shape& whole, const Placement& placement, const Mesh& mesh, int rank) {
  Region region(whole.size());
  for (size_t dim = 0; dim < whole.size(); ++dim) {
    region[dim] = piece_segments(whole[dim], placement.cuts[dim], mesh, rank);
  }
  return region;
}

}  // namespace shardcheck
