#include "core/base/error.hpp"

namespace shardcheck {

std::string InputError::report() const {
  std::string whole = text("{}: error: {}", location, what());
  if (location && !location.line_text().empty()) whole += "\n" + location.excerpt(true);
  if (!hint.empty()) whole += "\nhint: " + join(split(hint, '\n'), "\n      ");
  return whole;
}

}  // namespace shardcheck
