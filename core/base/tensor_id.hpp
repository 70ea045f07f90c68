#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace shardcheck {

enum class TensorRole : uint8_t { value, gradient };

/// Which tensor of a training step is meant. Users write the gradient of `w` as `grad(w)`, which is
/// {.name = "w", .role = gradient}. Only the functions here read and write that spelling.
struct TensorId {
  std::string name = {};
  TensorRole role = TensorRole::value;
  std::optional<int> microbatch = {};
  /// Tells apart tensors that have the rest in common, such as a gradient and a block's share of
  /// it.
  std::string variant = {};

  bool is_gradient() const { return role == TensorRole::gradient; }
  /// The tensor of the whole batch that this one is a part or a variant of.
  TensorId whole() const { return {name, role}; }
  auto operator<=>(const TensorId&) const = default;
};

inline TensorId gradient_of(std::string name) { return {std::move(name), TensorRole::gradient}; }

/// Reads "w" or "grad(w)".
TensorId parse_tensor_id(std::string_view written);

/// "w" or "grad(w)", whatever the microbatch and the variant.
std::string to_string(const TensorId& id);

/// The same, and then the variant: "grad(w) before `after`".
std::string with_variant(const TensorId& id);

}  // namespace shardcheck
