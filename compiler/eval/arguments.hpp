#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "compiler/ops/object.hpp"
#include "compiler/syntax/expression.hpp"

namespace shardcheck {

/// A function's parameters, written as in "x|input dim keepdim?". `|` adds a spelling, `?` makes
/// one optional, and `*` gathers the remaining positional arguments into a list.
struct Parameters {
  struct Parameter {
    std::vector<std::string> names;
    bool optional = false;
    bool gathers = false;
  };

  explicit Parameters(std::string_view written);

  std::vector<Parameter> all;
};

/// A call's arguments, by parameter. One given as `none` counts as left out, except to `given`.
class Arguments {
 public:
  /// `evaluate` is told whether a bare name is a word there: an axis, an op or a type.
  Arguments(const Expr& call, const Parameters& parameters,
            const std::function<Object(const Expr&, bool as_word)>& evaluate);

  const Expr& call() const { return call_; }
  bool given(std::string_view name) const { return slot(name).value.has_value(); }
  bool has(std::string_view name) const { return given(name) && !(*this)[name].as<Object::None>(); }
  const Object& operator[](std::string_view name) const { return slot(name).value.value(); }
  const Location& location(std::string_view name) const { return slot(name).location; }
  void replace(std::string_view name, Object value);

  Value tensor(std::string_view name) const { return (*this)[name].tensor(quoted(name)); }
  Value tensor_or_null(std::string_view name) const { return has(name) ? tensor(name) : Value{}; }
  Value x() const { return tensor("x"); }
  std::vector<Value> tensors(std::string_view name) const;

  int64_t integer(std::string_view name) const { return (*this)[name].integer(quoted(name)); }
  int64_t integer(std::string_view name, int64_t otherwise) const {
    return has(name) ? integer(name) : otherwise;
  }
  Shape integers(std::string_view name) const { return (*this)[name].integers(quoted(name)); }
  double number(std::string_view name, double otherwise) const;
  bool boolean(std::string_view name, bool otherwise) const;

  /// One of `choices`; the first is the default.
  std::string choice(std::string_view name, const std::vector<std::string>& choices) const;

 private:
  struct Slot {
    std::optional<Object> value;
    Location location;
  };

  static std::string quoted(std::string_view name) { return "`" + std::string(name) + "`"; }
  size_t index_of(std::string_view name) const;
  const Slot& slot(std::string_view name) const { return slots_.at(index_of(name)); }
  std::string usage() const;

  const Expr& call_;
  const Parameters& parameters_;
  std::vector<Slot> slots_;
};

}  // namespace shardcheck
