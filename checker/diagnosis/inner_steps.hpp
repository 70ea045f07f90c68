#pragma once

#include <optional>

#include "compiler/spec/spec.hpp"
#include "core/program/backend.hpp"

namespace shardcheck {

/// In the block whose value is probed by `value`, the first step whose pieces make up one device's
/// tensor under no placement. Nothing if the block has a `reference`, which has no inner steps.
std::optional<Definition> first_stray_step(const Spec& spec, const Probe& value,
                                           Simulator& simulator);

/// What is usually wrong with such a step, by the functions that it calls.
std::string advice_for(const Definition& stray);

}  // namespace shardcheck
