#include "real/conform/primitive_trials.hpp"

#include <cmath>
#include <numeric>

#include "core/base/text.hpp"
#include "core/tensor/elements.hpp"

namespace shardcheck::real {
namespace {

constexpr std::array all_types{DType::float64, DType::float32,       DType::bfloat16,
                               DType::float16, DType::int64,         DType::boolean,
                               DType::int32,   DType::float8_e4m3fn, DType::float8_e5m2};

// Adds one type's trials to one rank's program.
class Trials {
 public:
  Trials(Script& script, int rank, DType dtype, std::vector<std::string>& names)
      : script_(script), rank_(rank), dtype_(dtype), names_(names) {}

  void add_all() {
    add_casts();
    add_layouts();
    // These types only store, and the compiler widens them for arithmetic.
    if (is_float8(dtype_) || dtype_ == DType::int32) return;
    add_reductions();
    if (dtype_ == DType::boolean) return;
    add_maps();
    if (is_floating(dtype_)) add_whole_powers();
    add_products();
    add_sums_into_places();
    add_orderings();
    add_generators();
  }

 private:
  // Quarters, which every floating type holds exactly, so that only functions and long sums round.
  int values(const Shape& shape, double shift = 0) {
    std::vector<double> numbers = values_of<double>(patterned({dtype_, shape}, ++seed_, 9));
    for (double& number : numbers) number = number / (is_floating(dtype_) ? 4 : 1) + shift;
    return script_.feed(rank_, tensor_of({dtype_, shape}, numbers));
  }

  int indices(const Shape& shape, int64_t limit) {
    return script_.feed(rank_, patterned({DType::int64, shape}, ++seed_, limit));
  }

  // A view with its last two dims stored the other way round.
  int turned(const Shape& shape) {
    Shape stored = shape;
    std::vector<int> sources(shape.size());
    std::iota(sources.begin(), sources.end(), 0);
    std::swap(stored.back(), stored[shape.size() - 2]);
    std::swap(sources.back(), sources[shape.size() - 2]);
    return script_.add(rank_, op::Arrange{sources}, {values(stored)}, {dtype_, shape});
  }

  void trial(const std::string& name, const Op& op, std::vector<int> operands, const Shape& shape,
             std::optional<DType> other_type = {}, bool rounds = false) {
    const DType type = other_type.value_or(dtype_);
    const int result = script_.add(rank_, op, std::move(operands), {type, shape});
    const double tolerance = rounds ? epsilon(type) * (is_half(type) ? 1 : 16) : 0;
    script_.check(rank_, result, int(names_.size()), tolerance);
    names_.push_back(text("{} of {}", name, dtype_));
  }

  void add_casts() {
    for (const DType to : all_types) {
      trial(text("the cast to {}", to), op::Map{Function::copy, arithmetic_type(dtype_)},
            {values({33}, dtype_ == DType::boolean ? 0 : 1.0 / 3)}, {33}, to);
    }
  }

  void add_maps() {
    using enum Function;
    for (int number = 0; number < function_count; ++number) {
      const auto function = Function(number);
      const FunctionInfo info = function_info(function);
      // An average of integers divides them, so `div` is tried on integers too.
      if (is_floating(dtype_) ? info.is_bitwise : info.gives_reals && function != div) continue;
      const double positive = is_floating(dtype_) ? 2.5 : 10;
      std::vector<int> operands{info.needs_positive ? values({5, 7}, positive) : turned({5, 7})};
      if (info.arity > 1) operands.push_back(values({7}, info.divides ? positive : 0));
      if (info.arity > 2) operands.push_back(values({5, 1}));
      const bool is_exact_on_quarters = function == add || function == sub || function == mul;
      trial(info.name, op::Map{function, arithmetic_type(dtype_)}, operands, {5, 7}, {},
            info.rounds && !is_exact_on_quarters);
    }
    trial("an empty sum", op::Map{add, arithmetic_type(dtype_)}, {values({0, 3}), values({3})},
          {0, 3});
  }

  // These must be exact, since a cast to int64 would turn a last place into a whole one.
  void add_whole_powers() {
    const auto given = [&](const Shape& shape, const std::vector<double>& numbers) {
      return script_.feed(rank_, tensor_of({dtype_, shape}, numbers));
    };
    const op::Map pow{Function::pow, arithmetic_type(dtype_)};
    trial("whole powers", pow,
          {given({8, 1}, {-7, -3, 2, 3, 5, 6, 10, 11}), given({5}, {0, 1, 2, 3, 4})}, {8, 5});
    trial("whole roots", pow,
          {given({6}, {9, 49, 81, 25, 0.25, 0.125}), given({6}, {0.5, 0.5, 0.25, 1.5, -0.5, -2})},
          {6});
  }

  void add_reductions() {
    for (const Reduction op : {Reduction::sum, Reduction::max, Reduction::min}) {
      const std::string name(to_string(op));
      trial(name + " over inner dims", op::Reduce{op, {1, 2}}, {turned({3, 4, 5})}, {3});
      trial(name + " over an outer dim", op::Reduce{op, {0}}, {values({6, 20})}, {20});
      trial(name + " of a long row", op::Reduce{op, {0}}, {values({9001})}, {});
      trial(name + " of nothing", op::Reduce{op, {1}}, {values({2, 0})}, {2});
    }
    trial("a mean", op::Reduce{Reduction::sum, {1}, 70}, {values({3, 70})}, {3}, {}, true);
  }

  void add_products() {
    const op::Contract plain{{0, 1}, {1, 2}, {0, 2}};
    for (const int turns : {0, 1, 2, 3}) {
      trial(text("a matrix product with layout {}", turns), plain,
            {turns % 2 == 1 ? turned({5, 7}) : values({5, 7}),
             turns / 2 == 1 ? turned({7, 3}) : values({7, 3})},
            {5, 3});
    }
    trial("a product of stacks", op::Contract{{0, 1, 2, 3}, {1, 0, 3, 4}, {0, 1, 2, 4}},
          {values({2, 3, 4, 6}), turned({3, 2, 6, 5})}, {2, 3, 4, 5});
    const int repeated =
        script_.add(rank_, op::Arrange{{-1, 0, 1}}, {values({6, 5})}, {dtype_, {3, 6, 5}});
    trial("a product with a repeated matrix", op::Contract{{0, 1, 2}, {0, 2, 3}, {1, 0, 3}},
          {values({3, 4, 6}), repeated}, {4, 3, 5});
    trial("a dot product", op::Contract{{0}, {0}, {}}, {values({9}), values({9})}, {});
    trial("a product over nothing", plain, {values({2, 0}), values({0, 3})}, {2, 3});
    const int groups =
        script_.feed(rank_, tensor_of<int64_t>({DType::int64, {6}}, {-1, 0, 0, 2, 2, 3}));
    trial("a grouped product", op::GroupedProduct{}, {values({6, 4}), turned({3, 5, 4}), groups},
          {6, 5});
    trial("a grouped sum of outer products", op::GroupedProduct{.sums_rows = true},
          {values({6, 5}), values({6, 4}), groups}, {3, 5, 4});
    // Thirds need every bit of the mantissa, so TF32 would be a hundred times too far off.
    trial("a large product", plain, {values({64, 64}, 1.0 / 3), values({64, 64}, 1.0 / 3)},
          {64, 64}, {}, true);
  }

  void add_layouts() {
    trial("gather", op::Gather{1}, {turned({4, 6}), indices({4, 9}, 7)}, {4, 9});
    trial("a lookup of rows", op::Gather{0}, {values({6, 5}), indices({8, 1}, 7)}, {8, 5});
    trial("a lookup in nothing", op::Gather{0}, {values({0, 5}), indices({3, 1}, 1)}, {3, 5});
    trial("pad", op::Pad{.dim = 1, .start = 2, .step = 2, .value = 1}, {turned({3, 4})}, {3, 11});
    trial("concat", op::Concat{1}, {turned({3, 4}), values({3, 0}), values({3, 2})}, {3, 6});
    trial("slice", op::Slice{1, 1, 3}, {values({3, 11})}, {3, 4});
    trial("reshape", op::Reshape{}, {turned({4, 6})}, {3, 8});
    trial("unfold", op::Unfold{1, 2, 3}, {values({2, 13})}, {2, 4, 3});
    trial("a literal", op::Literal{patterned({dtype_, {2, 3}}, 1, 9)}, {}, {2, 3});
    trial("full", op::Full{-1.5, -3}, {}, {5});
  }

  void add_sums_into_places() {
    trial("scatter_add", op::ScatterAdd{1}, {turned({4, 9}), indices({4, 9}, 7)}, {4, 6});
    trial("scatter_add of rows", op::ScatterAdd{1}, {values({3, 8, 5}), indices({3, 8, 1}, 7)},
          {1, 6, 5});
    trial("fold", op::Fold{0, 2, 2}, {values({4, 2, 3})}, {12, 2});
    trial("cumsum", op::Cumsum{.dim = 0, .reverse = false}, {values({9, 3})}, {9, 3});
    trial("cumsum from the end", op::Cumsum{.dim = 1, .reverse = true}, {turned({3, 9})}, {3, 9});
  }

  void add_orderings() {
    for (const bool largest : {true, false}) {
      trial("topk with ties", op::TopIndices{.dim = 0, .largest = largest}, {values({30, 3})},
            {4, 3}, DType::int64);
      trial("a sort with ties", op::TopIndices{.dim = 1, .largest = largest}, {turned({3, 40})},
            {3, 33}, DType::int64);
      if (!is_floating(dtype_)) continue;
      const Tensor odd = tensor_of<double>({dtype_, {5}}, {1, NAN, -HUGE_VAL, NAN, HUGE_VAL});
      trial("topk with NaN", op::TopIndices{.dim = 0, .largest = largest},
            {script_.feed(rank_, odd)}, {5}, DType::int64);
    }
  }

  void add_generators() {
    const int step = script_.add(rank_, op::Full{0, 3}, {}, {DType::int64, {}});
    const int numbers =
        script_.feed(rank_, tensor_of<int64_t>({DType::int64, {4}}, {7, 0, int64_t{1} << 40, 2}));
    for (const auto distribution : {op::Distribution::normal, op::Distribution::uniform}) {
      const op::Random random{
          .distribution = distribution, .key = 0x1234'5678'9ABC, .shift = -2, .scale = 5};
      trial("random numbers", random, {step}, {1001});
      trial("chosen random numbers", random, {step, numbers}, {4});
    }
    if (is_floating(dtype_)) return;
    trial("iota", op::Iota{}, {}, {77});
    trial("a check of range", op::CheckRange{19}, {values({6}, 9)}, {6});
  }

  Script& script_;
  int rank_;
  DType dtype_;
  std::vector<std::string>& names_;
  uint64_t seed_ = 0;
};

}  // namespace

std::vector<std::string> add_primitive_trials(Script& script) {
  std::vector<std::string> names;
  for (int rank = 0; rank < script.ranks(); ++rank) {
    names.clear();
    for (const DType dtype : all_types) Trials(script, rank, dtype, names).add_all();
  }
  return names;
}

}  // namespace shardcheck::real
