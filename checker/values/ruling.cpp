#include "checker/values/ruling.hpp"

#include "core/base/text.hpp"

namespace shardcheck {

std::string Ruling::doubt(int step) const {
  const Probe& probe = *comparison.probe;
  return text(
      "{}{} is off by {:.3g} in step {}, where {} {:.3g}. Rounding cannot be told from a fault "
      "here: {}.",
      comparison.is_update() ? "the updated " : "", probe.tensor, comparison.error(), step,
      change ? "the step changes it by up to" : "its values reach",
      change.value_or(comparison.distance.magnitude), why_doubtful);
}

}  // namespace shardcheck
