#pragma once

#include <string>

namespace shardcheck {

/// How a spec writes PyTorch's `tensor.method(...)`, where that is not a function of the same name.
/// Otherwise empty.
std::string in_place_of_method(const std::string& method, const std::string& tensor);

}  // namespace shardcheck
