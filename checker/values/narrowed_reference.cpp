#include "checker/values/narrowed_reference.hpp"

#include "core/tensor/elements.hpp"

namespace shardcheck {

bool NarrowedReference::suits(const Spec& spec, const Compiled& compiled) {
  constexpr double least_bytes = 16 << 20;
  double bytes = 0;
  for (const Probe& probe : compiled.reference.probes) bytes += double(probe.type.bytes());
  // The tensors of many steps could not all be kept.
  return bytes >= least_bytes && spec.training_steps() == 1 &&
         compiled.coarsest_type == DType::float32 && spec.expect.values.empty() &&
         spec.expect.tolerances.empty() && !spec.expect.plain_tolerance;
}

NarrowedReference::NarrowedReference(const MeshProgram& reference) {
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
