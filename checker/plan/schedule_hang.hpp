#pragma once

#include "compiler/compile.hpp"
#include "core/base/finding.hpp"

namespace shardcheck {

/// The hang of a written schedule, with its cycle, if it has one.
std::optional<Finding> find_schedule_hang(const Spec& spec, const Timetable& timetable);

}  // namespace shardcheck
