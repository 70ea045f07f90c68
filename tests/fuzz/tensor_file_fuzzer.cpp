// Reads any bytes as an .npy or a .safetensors file, and writes what they hold back.
#include <cmath>

#include "core/tensor/elements.hpp"
#include "core/tensor/tensor_file.hpp"
#include "tests/fuzz/support.hpp"

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  using namespace shardcheck;
  static const fuzzing::Folder folder;
  const std::string path = folder.write("tensors", {bytes, size});
  safetensors_format(path);  // It is asked of any file that an output would replace.
  TensorFile file;
  try {
    file = read_tensor_file(path);
  } catch (const InputError&) {
    return 0;
  }
  write_safetensors(path, file);
  const TensorFile again = read_tensor_file(path);
  for (const auto& [name, tensor] : file.tensors) {
    const Tensor& copy = again.tensors.at(name);
    const auto is_same = [](double a, double b) {
      return a == b || (std::isnan(a) && std::isnan(b));
    };
    ensure(copy.type() == tensor.type() &&
               std::ranges::equal(values_of<double>(copy), values_of<double>(tensor), is_same),
           "a tensor is read back as it was written");
  }
  return 0;
}
