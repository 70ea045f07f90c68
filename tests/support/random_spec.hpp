#pragma once

#include <functional>
#include <optional>
#include <string>

// A random spec is a random graph on a random mesh, with random placements. Some have a pipeline,
// microbatches or sharding. It has no hand-written code, so it must pass.
namespace shardcheck::testing {

std::string random_spec(unsigned seed);

/// Tries `holds` on `count` random specs, which are the same in every run. If it fails for one,
/// RapidCheck shrinks that spec, and the smallest that still fails is returned.
std::optional<std::string> find_counterexample(
    int count, const std::function<bool(const std::string& yaml)>& holds);

}  // namespace shardcheck::testing
