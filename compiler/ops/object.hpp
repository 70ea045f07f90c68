#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "compiler/ops/value.hpp"

namespace shardcheck {

/// What an expression gives: a plain value, known when compiling, or a tensor.
class Object {
 public:
  struct None {};
  struct Ellipsis {};
  struct Slice {
    std::optional<int64_t> start, stop, step;
  };
  using List = std::vector<Object>;

  Object() = default;
  Object(bool value) : held_(value) {}
  Object(int value) : held_(int64_t{value}) {}
  Object(int64_t value) : held_(value) {}
  Object(double value) : held_(value) {}
  Object(std::string value) : held_(std::move(value)) {}
  Object(const char*) = delete;
  Object(Value value) : held_(value) {}
  Object(List value) : held_(std::move(value)) {}
  Object(Slice value) : held_(value) {}
  Object(Ellipsis value) : held_(value) {}

  template <class Items>
  static Object list_of(const Items& items) {
    return List(items.begin(), items.end());
  }

  template <class T>
  const T* as() const {
    return std::get_if<T>(&held_);
  }
  bool is_integer() const { return as<int64_t>() || as<bool>(); }
  bool is_number() const { return is_integer() || as<double>(); }
  bool holds_tensor() const;

  /// How many values it has, with those of nested lists.
  int64_t weight() const;

  // Each throws InputError, about `subject`, if the object is of another kind.
  double number(std::string_view subject) const;
  int64_t integer(std::string_view subject) const;
  bool boolean(std::string_view subject) const;
  const std::string& word(std::string_view subject) const;
  const List& list(std::string_view subject) const;
  Value tensor(std::string_view subject) const;

  /// A list of integers, or one alone.
  Shape integers(std::string_view subject) const;

  /// A tensor, or a number as a tensor of `graph`.
  Value operand(Graph& graph, std::string_view subject) const;

  /// The same, but a number gets a type of its own: the spec's, if it is a float.
  Value stored(Graph& graph, std::string_view subject) const;

  /// As a condition. A tensor is refused: no branch may depend on data.
  bool truth() const;

  /// The leaves of nested lists, row-major. Sets `shape`.
  List flattened(Shape& shape) const;

  /// "a list", "a tensor of shape [2]", "2.5"
  std::string description() const;

 private:
  [[noreturn]] void refuse(std::string_view subject, std::string_view wanted) const;

  std::variant<None, bool, int64_t, double, std::string, Value, List, Slice, Ellipsis> held_;
};

}  // namespace shardcheck
