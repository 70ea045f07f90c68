#pragma once

#include "checker/values/comparer.hpp"
#include "compiler/compile.hpp"
#include "core/base/outputs.hpp"
#include "core/tensor/tensor_file.hpp"

namespace shardcheck {

/// Gathers whole tensors under the keys of docs/reports.md, for `--save`.
class Saver {
 public:
  explicit Saver(bool from_mesh);

  bool from_mesh() const { return from_mesh_; }
  const TensorFile& contents() const { return contents_; }

  // Each training step calls all three. Only the chosen side's tensors are kept.
  void add_data(int step, const std::vector<DataSource>& sources,
                const std::vector<Tensor>& tensors);
  void add_reference(int step, const MeshProgram& reference, const WholeTensors& tensors);
  void add_mesh(int step, const Comparison& comparison);

 private:
  Tensor* slot(int step, const Probe& probe);

  bool from_mesh_;
  TensorFile contents_;
};

extern const OutputFormat saved_tensors_format;

}  // namespace shardcheck
