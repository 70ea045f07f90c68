#pragma once

#include "compiler/spec/spec.hpp"
#include "compiler/syntax/yaml.hpp"

namespace shardcheck {

/// Reads a `document` that has its includes and settings applied. Throws InputError, with a
/// location, for whatever can be seen to be wrong without knowing shapes.
Spec read_spec(const Yaml& document);

}  // namespace shardcheck
