#include "compiler/spec/hardware.hpp"

#include <algorithm>
#include <array>

#include "core/base/error.hpp"

namespace shardcheck {
namespace {

constexpr double gibibyte = 1 << 30;

// NVIDIA's figures for its boards of eight: dense products, and links in one direction. The network
// is that of the DGX system, which has an adapter for each GPU.
struct Gpu {
  std::string_view name;
  double gibibytes;
  double half_flops;
  double float32_flops;
  double float64_flops;
  double bandwidth;
  double nvlink;
  double network;
  bool has_float8 = true;  // At twice the rate of two bytes.
};

constexpr std::array gpus{Gpu{"a100", 80, 312e12, 19.5e12, 19.5e12, 2039e9, 300e9, 25e9, false},
                          Gpu{"h100", 80, 989e12, 67e12, 67e12, 3350e9, 450e9, 50e9},
                          Gpu{"h200", 140, 989e12, 67e12, 67e12, 4800e9, 450e9, 50e9},
                          Gpu{"b200", 179, 2250e12, 75e12, 37e12, 7700e9, 900e9, 50e9}};

}  // namespace

double Hardware::peak_flops(DType type) const {
  // Products of integers have no units of their own, nor on older GPUs have those of 8 bits.
  DType counted_as = is_floating(type) ? type : DType::float32;
  if (is_float8(type) && !flops.contains(type)) counted_as = DType::bfloat16;
  if (const auto found = flops.find(counted_as); found != flops.end()) return found->second;
  throw InputError(
      location,
      text("the model has products in {}, but `hardware` has no flops for it", counted_as),
      text("add `{}` to `hardware.flops`, or change `dtype`", counted_as));
}

// bench/planner fits `efficiency`, `launch` and `slack`. The other
// defaults are assumed: docs/accuracy.md says on what grounds.
Hardware default_hardware() {
  return {.efficiency = 0.49,
          .attention_efficiency = 0.7,
          .launch = 58.3e-6,
          .slack = 0.239,
          .context = gibibyte,
          .buffers = gibibyte / 4};
}

Link default_link(std::optional<int> ranks) {
  return {.ranks = ranks, .latency = ranks ? 2e-6 : 4e-6, .efficiency = 0.8};
}

std::vector<std::string> built_in_gpus() {
  std::vector<std::string> names;
  for (const Gpu& gpu : gpus) names.emplace_back(gpu.name);
  return names;
}

Hardware built_in_hardware(const std::string& gpu) {
  const Gpu& row = gpus.at(std::ranges::find(gpus, gpu, &Gpu::name) - gpus.begin());
  Hardware hardware = default_hardware();
  hardware.gpu = gpu;
  hardware.memory = row.gibibytes * gibibyte;
  hardware.flops = {{DType::float64, row.float64_flops},
                    {DType::float32, row.float32_flops},
                    {DType::bfloat16, row.half_flops},
                    {DType::float16, row.half_flops}};
  if (row.has_float8)
    hardware.flops[DType::float8_e4m3fn] = hardware.flops[DType::float8_e5m2] = 2 * row.half_flops;
  hardware.bandwidth = row.bandwidth;
  hardware.links = {default_link(8), default_link(std::nullopt)};
  hardware.links[0].bandwidth = row.nvlink;
  hardware.links[1].bandwidth = row.network;
  return hardware;
}

}  // namespace shardcheck
