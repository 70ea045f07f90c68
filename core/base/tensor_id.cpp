#include "core/base/tensor_id.hpp"

namespace shardcheck {

constexpr std::string_view gradient_opening = "grad(";

TensorId parse_tensor_id(std::string_view written) {
  if (!written.starts_with(gradient_opening) || !written.ends_with(')'))
    return {std::string(written)};
  written.remove_prefix(gradient_opening.size());
  written.remove_suffix(1);
  return gradient_of(std::string(written));
}

std::string to_string(const TensorId& id) {
  return id.is_gradient() ? std::string(gradient_opening) + id.name + ")" : id.name;
}

std::string with_variant(const TensorId& id) {
  return id.variant.empty() ? to_string(id) : to_string(id) + " " + id.variant;
}

}  // namespace shardcheck
