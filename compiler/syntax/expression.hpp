#pragma once

#include <string>
#include <vector>

#include "compiler/syntax/yaml.hpp"

namespace shardcheck {

/// A name is `w`, `grad(w)` or `next(w)`. The parser takes it apart, and nothing else does.
enum class NameForm : uint8_t { plain, gradient, next };

/// The name of that form for `subject`, as a spec writes it.
std::string spelled(NameForm form, const std::string& subject);

struct Expr {
  enum class Kind : uint8_t {
    none,
    boolean,
    integer,
    real,
    string,
    ellipsis,
    name,  ///< Perhaps dotted, or `grad(NAME)` or `next(NAME)`.
    list,
    unary,  ///< `text` is the operator.
    binary,
    comparison,   ///< A chain; each part after the first has its operator in `keyword`.
    conditional,  ///< The condition, then the two sides.
    attribute,    ///< `text` is `shape`, `T` or `ndim`.
    index,        ///< What is indexed, then each index.
    slice,        ///< Start, stop and step.
    call,         ///< `text` is the function, without a `torch.` or `F.` prefix.
  };

  Kind kind = Kind::none;
  Location location = {};
  std::string text = {};
  int64_t integer = 0;  ///< Also a boolean's value, and a call's position in its expression.
  double real = 0;
  std::vector<Expr> parts = {};
  std::string keyword = {};  ///< For an argument that has one.
  int depth = 1;
  NameForm form = NameForm::plain;
  std::string subject = {};  ///< The `w` of a name that is not plain.
};

/// A scalar is parsed; a YAML list becomes a list of expressions.
Expr parse_expression(const Yaml& value);

}  // namespace shardcheck
