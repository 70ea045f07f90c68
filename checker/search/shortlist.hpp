#pragma once

#include <functional>

#include "checker/search/choices.hpp"
#include "checker/search/sample.hpp"

namespace shardcheck {

struct Candidate {
  Settings settings;  ///< They follow the common ones.
  size_t mesh = 0;    ///< Its place among the meshes.
  RoughEstimate rough = {};
};

/// The plans that may fit, on the meshes that may be among the `wanted` fastest; fastest first. If
/// none may fit, it has the one that comes nearest. Throws one mesh's error if the spec
/// compiles on none.
///
/// One sample of a mesh gives a time that no plan on it can beat. The meshes are explored in the
/// order of those times, until enough plans have been found that beat the next.
std::vector<Candidate> shortlist(const Choices& choices, const Options& meshes, size_t wanted,
                                 const std::function<void(double)>& on_progress);

}  // namespace shardcheck
