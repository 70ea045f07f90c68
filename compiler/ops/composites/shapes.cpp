#include <algorithm>

#include "compiler/ops/composites.hpp"
#include "core/base/error.hpp"

namespace shardcheck {
namespace {

Value arranged(Value x, const std::vector<int>& sources) {
  Shape shape;
  for (const int source : sources) shape.push_back(source < 0 ? 1 : x.size(source));
  return arrange(x, sources, shape);
}

Shape spliced(Shape shape, int first, int end, const Shape& sizes) {
  shape.insert(shape.erase(shape.begin() + first, shape.begin() + end), sizes.begin(), sizes.end());
  return shape;
}

// Where each element of a padded dim comes from, for the modes that repeat elements.
Value padding_sources(Graph& graph, int64_t size, int64_t before, int64_t after,
                      std::string_view mode) {
  const auto integer = [&](int64_t value) { return integer_constant(graph, value); };
  const Value at = iota(graph, size + before + after) - integer(before);
  const Value last = integer(size - 1);
  if (size == 0 ||
      (mode != "replicate" && std::max(before, after) > size - (mode == "reflect" ? 1 : 0))) {
    throw InputError(text("a dim of {} is too short to pad by {} in mode {}", size,
                          std::max(before, after), mode));
  }
  if (mode == "circular") return map(Function::mod, {at, integer(size)});
  if (mode == "reflect") return last - map(Function::abs, {last - map(Function::abs, {at})});
  return map(Function::minimum, {map(Function::maximum, {at, integer(0)}), last});
}

}  // namespace

Shape with_inferred_size(Shape shape, int64_t count) {
  const auto unknown = std::ranges::find(shape, -1);
  if (unknown == shape.end()) return shape;
  const Shape written = shape;
  *unknown = 1;
  if (std::ranges::count(shape, -1) > 0)
    throw InputError(text("only one size of {} may be -1", written));
  check_shape(shape);
  const int64_t known = element_count(shape);
  if (known == 0 || count % known != 0) {
    throw InputError(text("{} cannot be given the shape {}", counted(count, "element"), written));
  }
  *unknown = count / known;
  return shape;
}

Value flatten(Value x, int64_t first, int64_t last) {
  if (x.ndim() == 0) return unsqueeze(x, 0);
  const int begin = x.dim(first);
  const int end = x.dim(last) + 1;
  if (begin >= end) throw InputError("`start_dim` comes after `end_dim`");
  const int64_t merged = element_count({x.shape().begin() + begin, x.shape().begin() + end});
  return reshape(x, spliced(x.shape(), begin, end, {merged}));
}

Value unflatten(Value x, int64_t dim, const Shape& sizes) {
  const Shape parts = with_inferred_size(sizes, x.size(dim));
  check_shape(parts);
  if (parts.empty() || element_count(parts) != x.size(dim)) {
    throw InputError(text("dim {} of {} cannot be split into {}", dim, x.shape(), sizes));
  }
  return reshape(x, spliced(x.shape(), x.dim(dim), x.dim(dim) + 1, parts));
}

Value permute(Value x, const Shape& dims) {
  std::vector<int> sources;
  for (const int64_t dim : dims) sources.push_back(x.dim(dim));
  if (!std::ranges::is_permutation(sources, first_dims(x.ndim()))) {
    throw InputError(text("{} does not name each dim of {} once", dims, x.shape()));
  }
  return arranged(x, sources);
}

Value transpose(Value x, int64_t a, int64_t b) {
  std::vector<int> sources = first_dims(x.ndim());
  std::swap(sources[x.dim(a)], sources[x.dim(b)]);
  return arranged(x, sources);
}

Value squeeze(Value x, const std::vector<int>& dims) {
  std::vector<int> sources = first_dims(x.ndim());
  std::erase_if(sources, [&](int dim) { return x.size(dim) == 1 && contains(dims, dim); });
  return arranged(x, sources);
}

Value unsqueeze(Value x, int64_t dim) {
  if (dim < -x.ndim() - 1 || dim > x.ndim())
    throw InputError(text("cannot insert dim {} into {}", dim, x.shape()));
  std::vector<int> sources = first_dims(x.ndim());
  sources.insert(sources.begin() + (dim < 0 ? dim + x.ndim() + 1 : dim), -1);
  return arranged(x, sources);
}

Value expand(Value x, Shape shape) {
  const int lead = int(shape.size()) - x.ndim();
  const auto refusal = [&, written = shape] {
    return InputError(text("cannot expand {} to {}", x.shape(), written));
  };
  if (lead < 0) throw refusal();
  std::vector<int> sources(shape.size(), -1);
  for (int dim = 0; dim < x.ndim(); ++dim) {
    if (shape[lead + dim] == -1) shape[lead + dim] = x.size(dim);
    if (shape[lead + dim] == x.size(dim)) {
      sources[lead + dim] = dim;
    } else if (x.size(dim) != 1) {
      throw refusal();
    }
  }
  return arrange(x, sources, shape);
}

Value narrow(Value x, int64_t dim, int64_t start, int64_t length) {
  const int64_t size = x.size(dim);
  const int64_t first = start < 0 ? start + size : start;
  if (first < 0 || length < 0 || length > size - first) {
    throw InputError(text("{} from index {} do not fit dim {} of {}", counted(length, "element"),
                          start, dim, x.shape()));
  }
  return slice(x, x.dim(dim), first, length);
}

Value select(Value x, int dim, int64_t index) {
  if (index < -x.size(dim) || index >= x.size(dim)) {
    throw InputError(text("index {} is out of range for dim {} of {}", index, dim, x.shape()));
  }
  return squeeze(narrow(x, dim, index, 1), {dim});
}

std::vector<Value> split_by_sizes(Value x, int dim, const Shape& sizes) {
  int64_t left = x.size(dim);
  for (const int64_t size : sizes) left = size < 0 || size > left ? -1 : left - size;
  if (left != 0)
    throw InputError(text("the sizes {} do not add up to dim {} of {}", sizes, dim, x.shape()));
  const auto count = int64_t(sizes.size());
  std::vector<Value> parts;
  if (count > 1 && sizes[0] > 1 && std::ranges::count(sizes, sizes[0]) == count) {
    // Said this way, a strided shard gives each part a plain one, with no traffic.
    const Value blocks = unflatten(x, dim, {count, sizes[0]});
    for (int64_t i = 0; i < count; ++i) parts.push_back(select(blocks, dim, i));
    return parts;
  }
  int64_t start = 0;
  for (const int64_t size : sizes) {
    parts.push_back(slice(x, dim, start, size));
    start += size;
  }
  return parts;
}

Value stack(const std::vector<Value>& parts, int64_t dim) {
  std::vector<Value> raised;
  for (const Value& part : parts) {
    if (part.shape() != parts[0].shape()) {
      throw InputError(
          text("cannot stack {} and {}: the shapes must be equal", parts[0].shape(), part.shape()));
    }
    raised.push_back(unsqueeze(part, dim));
  }
  return concat(raised, raised[0].dim(dim));
}

Value repeat_interleave(Value x, int dim, int64_t times) {
  if (times == 1) return x;
  std::vector<int> sources = first_dims(x.ndim());
  sources.insert(sources.begin() + dim + 1, -1);
  return flatten(arrange(x, sources, spliced(x.shape(), dim + 1, dim + 1, {times})), dim, dim + 1);
}

Value pad_dim(Value x, int dim, int64_t before, int64_t after, std::string_view mode,
              double value) {
  check_shape({std::max<int64_t>(before, 0)});
  check_shape({std::max<int64_t>(after, 0)});
  const int64_t size = x.size(dim);
  if (before < -size || after < -size - std::min<int64_t>(before, 0)) {
    throw InputError(text("padding by {} and {} removes more than dim {} of {} has", before, after,
                          dim, x.shape()));
  }
  if (before == 0 && after == 0) return x;
  if (mode != "constant")
    return index_select(x, dim, padding_sources(*x.graph, size, before, after, mode));
  const int64_t skipped = std::max<int64_t>(-before, 0);
  const Value kept = slice(x, dim, skipped, size - skipped - std::max<int64_t>(-after, 0));
  return pad(kept, {.dim = dim, .start = before + skipped, .step = 1, .value = value},
             size + before + after);
}

Value indices_along(Graph& graph, int64_t count, int dim, int ndim) {
  std::vector<int> sources(ndim - dim, -1);
  sources[0] = 0;
  return arranged(iota(graph, count), sources);
}

Value triangle(Value x, int64_t diagonal, bool lower) {
  Graph& graph = *x.graph;
  const Value row = indices_along(graph, x.size(-2), 0, 2);
  const Value offset = iota(graph, x.size(-1)) - row;
  const Value limit = integer_constant(graph, diagonal);
  const Value kept =
      lower ? map(Function::le, {offset, limit}) : map(Function::le, {limit, offset});
  return where(kept, x, integer_constant(graph, 0, DType::boolean));
}

Value roll(Value x, int dim, int64_t shift) {
  const int64_t length = x.size(dim);
  const auto moved = apply<int64_t>(Function::mod, shift, length, 0);
  if (moved == 0) return x;
  return concat({slice(x, dim, length - moved, moved), slice(x, dim, 0, length - moved)}, dim);
}

}  // namespace shardcheck
