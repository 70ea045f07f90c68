#include "checker/values/expected_values.hpp"

#include <algorithm>
#include <cmath>

#include "checker/values/judge.hpp"
#include "core/tensor/elements.hpp"

namespace shardcheck {
namespace {

// A typed value has fewer digits than a computed one.
double typed_precision(DType coarsest) {
  return std::max(coarsest == DType::float64 ? 1e-9 : 1e-3, rounding_floor(coarsest));
}

std::pair<Tensor, int64_t> find_value(const std::string& name, const Compiled& compiled,
                                      const std::vector<Tensor>& data,
                                      const WholeTensors& reference) {
  if (const auto source = std::ranges::find(compiled.sources, name, &DataSource::name);
      source != compiled.sources.end()) {
    return {data[source - compiled.sources.begin()], -1};
  }
  if (const auto plain = compiled.plain_steps.find(name); plain != compiled.plain_steps.end()) {
    Shape shape;
    std::vector<double> numbers;
    for (const Object& leaf : plain->second.flattened(shape))
      numbers.push_back(leaf.number(text("`{}`", name)));
    return {tensor_of({DType::float64, shape}, numbers), -1};
  }
  const TensorId id = parse_tensor_id(name);
  for (const Probe& probe : compiled.reference.probes) {
    if (probe.id() == id && reference.contains(id)) return {reference.at(id), probe.order};
  }
  throw InputError(text("the reference has no whole tensor `{}`", name));
}

}  // namespace

void check_expected_names(const Spec& spec, const Compiled& compiled) {
  std::vector<std::string> names;
  for (const Probe& probe : compiled.mesh.probes) names.push_back(to_string(probe.tensor));
  for (const Tolerance& tolerance : spec.expect.tolerances) {
    if (std::ranges::any_of(
            names, [&](const std::string& name) { return matches(tolerance.pattern, name); }))
      continue;
    throw InputError(tolerance.location,
                     text("`{}` matches no tensor that is compared", tolerance.pattern),
                     suggestion(tolerance.pattern, names));
  }
  for (const DataSource& source : compiled.sources) names.push_back(source.name);
  for (const auto& [name, value] : compiled.plain_steps) names.push_back(name);
  for (const ExpectedValue& value : spec.expect.values) {
    if (std::ranges::count(names, value.name) > 0) continue;
    throw InputError(value.location,
                     text("`expect.values` names `{}`, which is no tensor", value.name),
                     suggestion(value.name, names));
  }
}

std::vector<std::pair<int64_t, Finding>> check_expected_values(const Spec& spec,
                                                               const Compiled& compiled,
                                                               const std::vector<Tensor>& data,
                                                               const WholeTensors& reference) {
  std::vector<std::pair<int64_t, Finding>> unmet;
  for (const ExpectedValue& wanted : spec.expect.values) {
    const auto [got, order] = at_location(
        wanted.location, [&] { return find_value(wanted.name, compiled, data, reference); });
    Finding finding{.location = wanted.location, .tensor = parse_tensor_id(wanted.name), .step = 0};
    if (got.shape() != wanted.shape && (got.count() != 1 || wanted.values.size() != 1)) {
      finding.headline = text("{} has the shape {}, but its expected value has {}", wanted.name,
                              got.shape(), wanted.shape);
    } else {
      const Distance gap = distance(got, tensor_of({DType::float64, got.shape()}, wanted.values));
      const Tolerance* which = nullptr;
      const double given = tightest_tolerance(spec.expect, finding.tensor, gap.magnitude, which);
      const double typed = is_floating(got.dtype()) ? typed_precision(compiled.coarsest_type) *
                                                          (gap.magnitude > 0 ? gap.magnitude : 1)
                                                    : 0;
      if (gap.error <= (spec.expect.plain_tolerance ? given : std::min(given, typed))) continue;
      finding.headline = got.count() == 1
                             ? text("{} is {:.10g} on one device, not the expected {:.10g}",
                                    wanted.name, values_of<double>(got)[0], wanted.values[0])
                             : text("{} on one device differs from its expected value by {:.3g}",
                                    wanted.name, gap.error);
    }
    unmet.emplace_back(order, std::move(finding));
  }
  return unmet;
}

}  // namespace shardcheck
