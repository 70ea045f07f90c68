#include "compiler/ops/object.hpp"

#include <algorithm>

#include "compiler/ops/primitives.hpp"
#include "core/base/error.hpp"

namespace shardcheck {
namespace {

void add_leaves(const Object& object, const Shape& shape, size_t dim, Object::List& leaves) {
  const auto* list = object.as<Object::List>();
  if (dim == shape.size() ? list != nullptr : !list || int64_t(list->size()) != shape[dim]) {
    throw InputError("the nested lists are not all of one length");
  }
  if (!list) return leaves.push_back(object);
  for (const Object& item : *list) add_leaves(item, shape, dim + 1, leaves);
}

}  // namespace

bool Object::holds_tensor() const {
  return as<Value>() || (as<List>() && std::ranges::any_of(*as<List>(), &Object::holds_tensor));
}

int64_t Object::weight() const {
  int64_t total = 1;
  if (const auto* items = as<List>()) {
    for (const Object& item : *items) total += item.weight();
  }
  return total;
}

std::string Object::description() const {
  if (const auto* value = as<Value>()) return text("a tensor of shape {}", value->shape());
  if (const auto* value = as<bool>()) return *value ? "true" : "false";
  if (const auto* value = as<int64_t>()) return std::to_string(*value);
  if (const auto* value = as<double>()) return text("{:#}", *value);
  if (const auto* value = as<std::string>()) return text("\"{}\"", *value);
  return as<List>() ? "a list" : as<None>() ? "none" : "a slice";
}

void Object::refuse(std::string_view subject, std::string_view wanted) const {
  const bool was_divided = wanted == "a whole number" && as<double>();
  const char* hint = was_divided ? "`/` never gives a whole number; `//` does" : "";
  if (as<Value>() && wanted != "a list" && wanted != "a word")
    hint = "it must be known before anything runs, so it cannot depend on data";
  throw InputError(text("{} must be {}, not {}", subject, wanted, description()), hint);
}

double Object::number(std::string_view subject) const {
  if (!is_number()) refuse(subject, "a number");
  return as<double>() ? *as<double>() : double(integer(subject));
}

int64_t Object::integer(std::string_view subject) const {
  if (!is_integer()) refuse(subject, "a whole number");
  return as<int64_t>() ? *as<int64_t>() : int64_t{*as<bool>()};
}

bool Object::boolean(std::string_view subject) const {
  if (!is_integer() || integer(subject) < 0 || integer(subject) > 1)
    refuse(subject, "true or false");
  return integer(subject) == 1;
}

const std::string& Object::word(std::string_view subject) const {
  if (!as<std::string>()) refuse(subject, "a word");
  return *as<std::string>();
}

const Object::List& Object::list(std::string_view subject) const {
  if (!as<List>()) refuse(subject, "a list");
  return *as<List>();
}

Value Object::tensor(std::string_view subject) const {
  if (!as<Value>()) refuse(subject, "a tensor");
  return *as<Value>();
}

Shape Object::integers(std::string_view subject) const {
  if (as<Value>()) refuse(subject, "plain whole numbers");
  if (!as<List>()) return {integer(subject)};
  Shape numbers;
  for (const Object& item : *as<List>())
    numbers.push_back(item.integer(text("each item of {}", subject)));
  return numbers;
}

Value Object::operand(Graph& graph, std::string_view subject) const {
  if (as<double>()) return shardcheck::number(graph, *as<double>());
  if (is_integer())
    return integer_constant(graph, integer(subject), as<bool>() ? DType::boolean : DType::int64);
  if (!as<Value>()) refuse(subject, "a tensor or a number");
  return *as<Value>();
}

Value Object::stored(Graph& graph, std::string_view subject) const {
  const Value tensor = operand(graph, subject);
  return cast(tensor, as<double>() ? graph.float_type : tensor.dtype());
}

bool Object::truth() const {
  if (holds_tensor()) {
    throw InputError("a condition may not involve a tensor",
                     "use where(condition, a, b), `&`, `|` or `~`");
  }
  if (is_number()) return number("") != 0;
  if (as<List>()) return !as<List>()->empty();
  return as<std::string>() ? !as<std::string>()->empty() : !as<None>();
}

Object::List Object::flattened(Shape& shape) const {
  for (const List* level = as<List>(); level;
       level = level->empty() ? nullptr : level->front().as<List>()) {
    shape.push_back(int64_t(level->size()));
  }
  check_shape(shape);
  List leaves;
  add_leaves(*this, shape, 0, leaves);
  return leaves;
}

}  // namespace shardcheck
