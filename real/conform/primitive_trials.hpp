#pragma once

#include "real/conform/script.hpp"

namespace shardcheck::real {

/// Has every rank run every primitive, in each numeric type, on strided, broadcast and empty
/// operands. Booleans are cast, laid out and reduced. Gives the name of each trial, by its number.
std::vector<std::string> add_primitive_trials(Script& script);

}  // namespace shardcheck::real
