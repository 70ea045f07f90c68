#pragma once

#include <string>

#include "compiler/ops/graph.hpp"

namespace shardcheck {

/// A graph as text, for tests and for debugging; compiler/ops/graph.hpp has an example. Each node
/// is a line, `%NUMBER = KIND %OPERANDS : TYPE  # STEP: OP`, under the heading of its section.
/// `mesh` names the axes of its placements.
std::string to_string(const Graph& graph, const Mesh& mesh);

}  // namespace shardcheck
