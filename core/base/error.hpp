#pragma once

#include <stdexcept>
#include <string>
#include <utility>

#include "core/base/location.hpp"
#include "core/base/text.hpp"

namespace shardcheck {

/// Bad input or usage: exit status 2. Code that does not know where the input came from leaves the
/// location out, and a caller that does fills it in.
class InputError : public std::runtime_error {
 public:
  explicit InputError(const std::string& cause, std::string hint = {})
      : std::runtime_error(cause), hint(std::move(hint)) {}
  InputError(Location location, const std::string& cause, std::string hint = {})
      : std::runtime_error(cause), location(std::move(location)), hint(std::move(hint)) {}

  /// `file:line:column: error: cause`, the line, and the hint.
  std::string report() const;

  Location location;
  std::string hint;
};

/// The check could not be made, though nothing is known to be wrong: exit status 3.
class Unavailable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Guards against our own bugs, never against bad input.
inline void ensure(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

/// Runs `action`, giving `location` to any InputError that has none.
template <class Action>
decltype(auto) at_location(const Location& location, const Action& action) {
  try {
    return action();
  } catch (InputError& error) {
    if (!error.location) error.location = location;
    throw;
  }
}

}  // namespace shardcheck
