#pragma once

#include <boost/test/unit_test.hpp>
#include <cctype>

#include "core/program/printer.hpp"
#include "tests/support/specs.hpp"

// Holding a printed graph or program against the text that a test expects.
namespace shardcheck::testing {

inline std::string printed_programs(const std::string& yaml, const Sets& sets = {}) {
  return to_string(compile(spec_of(yaml, sets)).mesh);
}

/// The lines of `printed`, whatever their indentation, and without the blank ones.
inline std::string unindented(const std::string& printed) {
  std::string kept = "\n";
  for (const std::string& line : split(printed, '\n')) {
    if (!trimmed(line).empty()) kept += text("{}\n", trimmed(line));
  }
  return kept;
}

/// The lines that hold `word`, with a bare `%` for each register.
inline std::string lines_with(const std::string& word, const std::string& printed) {
  std::string kept;
  for (const std::string& line : split(printed, '\n')) {
    if (line.find(word) == std::string::npos) continue;
    for (const char letter : line + "\n") {
      if (!kept.ends_with('%') || std::isdigit(letter) == 0) kept += letter;
    }
  }
  return kept;
}

}  // namespace shardcheck::testing

#define CHECK_PRINTS(printed, expected) BOOST_TEST(unindented(printed) == unindented(expected))
