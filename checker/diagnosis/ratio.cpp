#include "checker/diagnosis/ratio.hpp"

#include <algorithm>
#include <cmath>

#include "core/base/text.hpp"

namespace shardcheck {

std::string as_ratio(double factor) {
  const double inverse = 1 / factor;
  const double whole = std::round(inverse);
  if (std::fabs(whole) > 1 && std::fabs(inverse - whole) < 1e-6) return text("1/{:.0f}", inverse);
  const double off = std::fabs(std::fabs(factor) - 1);
  const int digits = off > 0 ? std::clamp(2 - int(std::floor(std::log10(off))), 6, 17) : 6;
  return text("{:.{}g}", factor, digits);
}

}  // namespace shardcheck
