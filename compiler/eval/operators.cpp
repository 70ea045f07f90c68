#include "compiler/eval/operators.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "compiler/ops/composites.hpp"
#include "compiler/syntax/limits.hpp"
#include "core/base/error.hpp"
#include "core/base/platform/portable.hpp"

namespace shardcheck {
namespace {

using F = Function;

struct Operator {
  const char* name;
  Function function;
  bool swapped = false;
};

const std::map<std::string, Operator>& binary_operators() {
  static const std::map<std::string, Operator> table{
      {"+", {"add", F::add}},
      {"-", {"sub", F::sub}},
      {"*", {"mul", F::mul}},
      {"/", {"div", F::div}},
      {"//", {"floor_divide", F::floor_div}},
      {"%", {"remainder", F::mod}},
      {"**", {"pow", F::pow}},
      {"@", {"matmul", F::copy}},
      {"&", {"bitwise_and", F::bit_and}},
      {"|", {"bitwise_or", F::bit_or}},
      {"==", {"eq", F::eq}},
      {"!=", {"ne", F::ne}},
      {"<", {"lt", F::lt}},
      {"<=", {"le", F::le}},
      {">", {.name = "gt", .function = F::lt, .swapped = true}},
      {">=", {.name = "ge", .function = F::le, .swapped = true}}};
  return table;
}

[[noreturn]] void refuse_overflow() {
  throw InputError("this overflows: whole numbers must stay below 2**63");
}

int64_t integer_arithmetic(Function function, int64_t a, int64_t b) {
  int64_t result = 0;
  if (function == F::pow && std::pow(std::fabs(double(a)), double(b)) >= 0x1p63) refuse_overflow();
  if ((function == F::add && add_overflows(a, b, result)) ||
      (function == F::sub && subtract_overflows(a, b, result)) ||
      (function == F::mul && multiply_overflows(a, b, result)) ||
      (function == F::floor_div && a == INT64_MIN && b == -1)) {
    refuse_overflow();
  }
  return apply<int64_t>(function, a, b, 0);
}

Object on_numbers(Function function, const Object& a, const Object& b) {
  const double x = a.number("");
  const double y = b.number("");
  const bool are_integers = a.is_integer() && b.is_integer();
  if (function_info(function).compares) {
    return are_integers ? apply<int64_t>(function, a.integer(""), b.integer(""), 0) != 0
                        : apply(function, x, y, 0.0) != 0;
  }
  if (function_info(function).is_bitwise) {
    const int64_t bits = apply<int64_t>(function, a.integer("an operand of `&` or `|`"),
                                        b.integer("an operand of `&` or `|`"), 0);
    return a.as<bool>() && b.as<bool>() ? Object(bits != 0) : Object(bits);
  }
  if ((function_info(function).divides && y == 0) || (function == F::pow && x == 0 && y < 0))
    throw InputError("division by zero");
  if (are_integers && function != F::div && (function != F::pow || y >= 0))
    return integer_arithmetic(function, a.integer(""), b.integer(""));
  return checked_real(apply(function, x, y, 0.0));
}

bool equal(const Object& a, const Object& b) {
  if (a.is_number() && b.is_number()) return on_numbers(F::eq, a, b).truth();
  if (a.as<Object::List>() && b.as<Object::List>())
    return std::ranges::equal(a.list(""), b.list(""), equal);
  if (a.as<std::string>() && b.as<std::string>()) return a.word("") == b.word("");
  return a.as<Object::None>() && b.as<Object::None>();
}

Object repeated(const Object& list, int64_t times, const Object::List& tail = {}) {
  if (double(list.weight() - 1) * double(times) > limits::list_length) {
    throw InputError(text("a list has at most {} items", limits::list_length));
  }
  Object::List result;
  for (int64_t i = 0; i < times && !list.list("").empty(); ++i)
    result.insert(result.end(), list.list("").begin(), list.list("").end());
  result.insert(result.end(), tail.begin(), tail.end());
  return result;
}

Value power(Value base, const Object& exponent) {
  if (exponent.is_integer() && exponent.integer("") < 0 && !is_floating(base.dtype())) {
    throw InputError("integers cannot be raised to a negative power", "cast(x, float) first");
  }
  const bool keeps_type =
      is_floating(base.dtype()) || (exponent.is_integer() && is_integer(base.dtype()));
  if (exponent.is_number() && exponent.number("") == 2 && keeps_type) return base * base;
  return map(F::pow, {base, exponent.operand(*base.graph, "an exponent")});
}

struct Range {
  int64_t start;
  int64_t length;
  int64_t step;
};

Range range_of(const Object::Slice& slice, int64_t size) {
  const int64_t step = slice.step.value_or(1);
  if (step <= 0) throw InputError("a slice's step must be above zero");
  const auto bound = [&](int64_t at) {
    return std::clamp<int64_t>(at < 0 ? at + size : at, 0, size);
  };
  const int64_t start = bound(slice.start.value_or(0));
  const int64_t stop = bound(slice.stop.value_or(size));
  return {start, stop > start ? (stop - start - 1) / step + 1 : 0, step};
}

Object indexed_list(const Object::List& list, const Object& index) {
  const auto size = int64_t(list.size());
  if (const auto* slice = index.as<Object::Slice>()) {
    const Range range = range_of(*slice, size);
    Object::List part;
    for (int64_t i = 0; i < range.length; ++i) part.push_back(list[range.start + i * range.step]);
    return part;
  }
  const int64_t at = index.integer("an index");
  if (at < -size || at >= size)
    throw InputError(text("index {} is out of range for a list of {}", at, size));
  return list[at < 0 ? at + size : at];
}

Value indexed_tensor(Value x, const Object::List& indices) {
  const auto consumes = [](const Object& index) {
    return !index.as<Object::None>() && !index.as<Object::Ellipsis>();
  };
  int skipped = x.ndim() - int(std::ranges::count_if(indices, consumes));
  if (skipped < 0) throw InputError(text("too many indices for a tensor of shape {}", x.shape()));
  int dim = 0;
  for (const Object& index : indices) {
    if (index.as<Object::Ellipsis>()) {
      dim += std::exchange(skipped, 0);
    } else if (index.as<Object::None>()) {
      x = unsqueeze(x, dim++);
    } else if (const auto* bounds = index.as<Object::Slice>()) {
      const Range range = range_of(*bounds, x.size(dim));
      x = slice(x, dim++, range.start, range.length, range.step);
    } else if (index.as<int64_t>()) {
      x = select(x, dim, index.integer(""));
    } else {
      throw InputError(text("an index must be a whole number, a slice, `...` or none, not {}",
                            index.description()),
                       "index_select, gather and where take tensors of indices");
    }
  }
  return x;
}

}  // namespace

double checked_real(double value) {
  if (!std::isfinite(value))
    throw InputError(std::isnan(value) ? "this is not a real number" : "this overflows");
  return value;
}

Object unary_operator(const std::string& symbol, const Object& x) {
  const std::string subject = text("the operand of `{}`", symbol);
  if (symbol == "not") return !x.truth();
  if (const auto* tensor = x.as<Value>()) {
    if (symbol != "~") return symbol == "-" ? -*tensor : *tensor;
    if (tensor->dtype() != DType::boolean) return map(F::bit_not, {*tensor});
    return map(F::eq, {*tensor, integer_constant(*tensor->graph, 0)});
  }
  if (symbol == "~") return x.as<bool>() ? Object(!x.truth()) : Object(~x.integer(subject));
  if (x.is_integer())
    return integer_arithmetic(symbol == "-" ? F::sub : F::add, 0, x.integer(subject));
  return symbol == "-" ? -x.number(subject) : x.number(subject);
}

Object binary_operator(const std::string& symbol, const Object& a, const Object& b, Graph& graph) {
  const auto& [name, function, swapped] = binary_operators().at(symbol);
  const std::string subject = text("an operand of `{}`", symbol);
  if (symbol == "@") return matmul(a.tensor(subject), b.tensor(subject));
  if (a.is_number() && b.is_number())
    return swapped ? on_numbers(function, b, a) : on_numbers(function, a, b);
  const bool with_none = a.as<Object::None>() || b.as<Object::None>();
  if ((function == F::eq || function == F::ne) &&
      (with_none || (!a.holds_tensor() && !b.holds_tensor()))) {
    return equal(a, b) == (function == F::eq);
  }
  if (function == F::add && a.as<Object::List>()) return repeated(a, 1, b.list(subject));
  if (function == F::mul && a.as<Object::List>()) return repeated(a, b.integer(subject));
  if (function == F::mul && b.as<Object::List>()) return repeated(b, a.integer(subject));
  if (function == F::pow && a.as<Value>()) return power(*a.as<Value>(), b);
  const Value left = a.operand(graph, subject);
  const Value right = b.operand(graph, subject);
  return swapped ? map(function, {right, left}) : map(function, {left, right});
}

Object indexed(const Object& base, const Object::List& indices) {
  if (base.as<Object::List>() && indices.size() == 1)
    return indexed_list(base.list(""), indices[0]);
  return indexed_tensor(base.tensor("what is indexed"), indices);
}

std::string operator_name(const std::string& symbol, bool is_unary) {
  if (!is_unary) return binary_operators().at(symbol).name;
  return symbol == "-" ? "neg" : symbol == "~" ? "bitwise_not" : "positive";
}

std::vector<std::string> operator_names() {
  std::vector<std::string> names{"neg", "bitwise_not", "positive", "index"};
  for (const auto& [symbol, entry] : binary_operators()) names.emplace_back(entry.name);
  return names;
}

}  // namespace shardcheck
