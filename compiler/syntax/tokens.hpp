#pragma once

#include <string>
#include <vector>

#include "compiler/syntax/yaml.hpp"

namespace shardcheck {

struct Token {
  enum class Kind : uint8_t { name, number, string, mark, end };

  Kind kind = Kind::end;
  std::string text;  ///< A name keeps its dots; a string loses its quotes, a number its `_`.
  Location location;
};

/// The tokens of an expression, each with its place in the file. The last is `end`.
std::vector<Token> tokenize(const Yaml& scalar);

}  // namespace shardcheck
