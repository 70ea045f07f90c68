#include "checker/values/saver.hpp"

#include "core/tensor/elements.hpp"

namespace shardcheck {

constexpr const char* saved_tensors = "shardcheck tensors";

const OutputFormat saved_tensors_format{"a tensor file", [](const std::string& path) {
                                          return safetensors_format(path) == saved_tensors;
                                        }};

Saver::Saver(bool from_mesh)
    : from_mesh_(from_mesh), contents_{{}, {{"format", saved_tensors}, {"version", "1"}}} {}

Tensor* Saver::slot(int step, const Probe& probe) {
  using Role = Probe::Role;
  if (probe.role != Role::step && probe.role != Role::param_gradient && probe.role != Role::updated)
    return nullptr;
  return &contents_
              .tensors[text("{}/{}", probe.role == Role::updated ? step + 1 : step, probe.tensor)];
}

void Saver::add_data(int step, const std::vector<DataSource>& sources,
                     const std::vector<Tensor>& tensors) {
  // A param that the step before has updated is there already.
  for (size_t i = 0; i < sources.size(); ++i)
    contents_.tensors.try_emplace(text("{}/{}", step, sources[i].name), tensors[i]);
}

void Saver::add_reference(int step, const MeshProgram& reference, const WholeTensors& tensors) {
  if (from_mesh_) return;
  for (const Probe& probe : reference.probes) {
    if (Tensor* saved = probe.per_microbatch ? nullptr : slot(step, probe))
      *saved = tensors.at(probe.id());
  }
}

void Saver::add_mesh(int step, const Comparison& comparison) {
  const Probe& probe = *comparison.probe;
  const bool has_rows = probe.part == Probe::Part::rows && comparison.expected;
  Tensor* saved = from_mesh_ && (!probe.per_microbatch || has_rows) ? slot(step, probe) : nullptr;
  if (!saved) return;
  const Tensor assembled = comparison.pieces.assembled(probe.type, probe.placement);
  if (!has_rows) {
    *saved = assembled;
    return;
  }
  if (!*saved) *saved = Tensor::allocate({probe.type.dtype, comparison.whole_expected.shape()});
  const Region rows = flat_batch_region(probe, comparison.microbatch, saved->count());
  const Shape flat = flat_batch_shape(probe, saved->count());
  put_region(assembled.reshaped(with_dim(flat, 1, total_length(rows[1]))).value(), rows,
             saved->reshaped(flat).value());
}

}  // namespace shardcheck
