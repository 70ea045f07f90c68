#include "checker/values/narrowed_reference.hpp"

#include "core/tensor/elements.hpp"

namespace shardcheck {
namespace {

double probed_bytes(const MeshProgram& program) {
  double bytes = 0;
  for (const Probe& probe : program.probes)
    bytes += double(probe.type.bytes()) * (probe.per_microbatch ? program.microbatches : 1);
  return bytes;
}

}  // namespace

bool NarrowedReference::suits(const Spec& spec, const Compiled& compiled) {
  constexpr double least_bytes = 16 << 20;
  // The tensors of many steps could not all be kept.
  return probed_bytes(compiled.reference) >= least_bytes && spec.training_steps() == 1 &&
         compiled.coarsest_type == DType::float32 && spec.expect.values.empty() &&
         spec.expect.tolerances.empty() && !spec.expect.plain_tolerance;
}

NarrowedReference::NarrowedReference(const MeshProgram& reference)
    : bytes_(probed_bytes(reference)) {
  for (const Probe& probe : reference.probes) {
    for (int microbatch = 0; microbatch < reference.microbatches; ++microbatch)
      types_[probe.reference_id(microbatch)] = probe.type.dtype;
  }
}

void NarrowedReference::add(const Comparison& comparison) {
  const auto type = types_.find(comparison.reference_id);
  if (comparison.whole_expected && type != types_.end() && !tensors_.contains(type->first))
    tensors_[type->first] = dense_as(comparison.whole_expected, type->second);
}

}  // namespace shardcheck
