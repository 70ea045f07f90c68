#include "checker/values/likeness.hpp"

#include <cmath>

#include "core/tensor/elements.hpp"

namespace shardcheck {

Likeness likeness_of(const Comparison& comparison) {
  const std::vector<double> got = values_of<double>(comparison.assembled());
  const std::vector<double> wanted = values_of<double>(comparison.expected);
  const auto for_each_pair = [&](const auto& visit) {
    const double size = comparison.distance.magnitude;
    for (size_t i = 0; i < got.size(); ++i) {
      if (std::fabs(wanted[i]) < comparison.leeway.huge_from)
        visit(got[i] / size, wanted[i] / size);
    }
  };
  Likeness likeness;
  for (const double value : wanted) {
    int exponent = 0;
    const double digits = std::ldexp(std::frexp(value, &exponent), 12);
    likeness.has_many_digits = likeness.has_many_digits || digits != std::round(digits);
    likeness.count += value != 0 ? 1 : 0;
  }
  double cross = 0;
  double square = 0;
  for_each_pair([&](double own, double other) {
    cross += own * other;
    square += other * other;
  });
  if (!(square > 0)) return {};
  likeness.factor = cross / square;
  double left = 0;
  for_each_pair(
      [&](double own, double other) { left += std::pow(own - likeness.factor * other, 2); });
  likeness.scatter = std::sqrt(left / square);
  return likeness;
}

}  // namespace shardcheck
