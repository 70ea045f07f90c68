#pragma once

#include <cstdint>

// Far above real use, so that a mistake gets an error and not a hang. docs/limits.md lists them.
namespace shardcheck::limits {

constexpr int64_t spec_bytes = int64_t{16} << 20;
constexpr int64_t yaml_values = 500'000;  // In one file, with aliases expanded.
constexpr int nesting = 100;              // Of YAML, brackets, includes, modules and definitions.
constexpr int expression_depth = 500;     // A chain such as a + b + c is as deep as it is long.
constexpr int64_t list_length = 100'000;
constexpr int64_t steps = 100'000;  // With modules, repeats and loops expanded.
constexpr int64_t primitives = 3'000'000;
constexpr int64_t scheduled_instructions = 200'000'000;
constexpr int axes = 16;
constexpr int64_t ranks = int64_t{1} << 20;
constexpr int64_t microbatches = 65'536;
constexpr int64_t chunks = 1024;
constexpr int64_t training_steps = 1'000'000;
constexpr int64_t sweep_cases = 10'000;

}  // namespace shardcheck::limits
