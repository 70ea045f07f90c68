#pragma once

#include <map>
#include <string>
#include <string_view>

#include "core/tensor/tensor.hpp"

namespace shardcheck {

struct TensorFile {
  std::map<std::string, Tensor> tensors;  ///< An `.npy` file's one tensor has an empty name.
  std::map<std::string, std::string> metadata = {};
  /// The tensors of a type that we lack, such as F8_E4M3, with that type. The rest are still read.
  std::map<std::string, std::string> unsupported = {};
};

// Integers of every width are read as int64. A damaged file is an InputError.
TensorFile parse_safetensors(std::string_view bytes);
Tensor parse_npy(std::string_view bytes);

/// Reads either format, telling them apart by content.
TensorFile read_tensor_file(const std::string& path);

/// The `format` in the metadata of a .safetensors file; empty if there is none. Reads no tensor.
std::string safetensors_format(const std::string& path);

void write_safetensors(const std::string& path, const TensorFile& contents);

}  // namespace shardcheck
