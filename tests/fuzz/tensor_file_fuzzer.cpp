#include "core/base/error.hpp"
#include "core/tensor/elements.hpp"
#include "core/tensor/tensor_file.hpp"

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  using namespace shardcheck;
  const std::string_view file(bytes, size);
  try {
    if (file.starts_with("\x93NUMPY")) {
      values_of<double>(parse_npy(file));
    } else {
      for (const auto& [name, tensor] : parse_safetensors(file).tensors) values_of<double>(tensor);
    }
  } catch (const InputError&) {
    return 0;
  }
  return 0;
}
