#include "core/tensor/dtype.hpp"

#include <array>
#include <map>
#include <string>

#include "core/base/text.hpp"

namespace shardcheck {

double epsilon(DType type) {
  constexpr std::array gaps{0x1p-52, 0x1p-23, 0x1p-7, 0x1p-10};
  return size_t(type) < gaps.size() ? gaps[size_t(type)] : 0;
}

DType promote(DType a, DType b) {
  if (a == b) return a;
  if (is_floating(a) != is_floating(b)) return is_floating(a) ? a : b;
  if (!is_floating(a) || is_float8(a) != is_float8(b)) return size_of(a) > size_of(b) ? a : b;
  return a == DType::float64 || b == DType::float64 ? DType::float64 : DType::float32;
}

std::string_view to_string(DType type) {
  constexpr std::array names{"float64", "float32", "bfloat16",      "float16",    "int64",
                             "bool",    "int32",   "float8_e4m3fn", "float8_e5m2"};
  return names.at(size_t(type));
}

std::optional<DType> parse_dtype(std::string_view name) {
  using enum DType;
  static const std::map<std::string, DType> spellings{{"float64", float64},
                                                      {"fp64", float64},
                                                      {"f64", float64},
                                                      {"double", float64},
                                                      {"float32", float32},
                                                      {"fp32", float32},
                                                      {"f32", float32},
                                                      {"torch.float", float32},
                                                      {"bfloat16", bfloat16},
                                                      {"bf16", bfloat16},
                                                      {"float16", float16},
                                                      {"fp16", float16},
                                                      {"f16", float16},
                                                      {"half", float16},
                                                      {"int64", int64},
                                                      {"long", int64},
                                                      {"bool", boolean},
                                                      {"int32", int32},
                                                      {"float8_e4m3fn", float8_e4m3fn},
                                                      {"float8_e5m2", float8_e5m2}};
  constexpr std::string_view prefix = "torch.";
  const std::string lower = lower_case(name);
  auto found = spellings.find(lower);
  if (found == spellings.end() && lower.starts_with(prefix)) {
    found = spellings.find(lower.substr(prefix.size()));
  }
  if (found == spellings.end()) return std::nullopt;
  return found->second;
}

}  // namespace shardcheck
