#pragma once

#include <string>
#include <vector>

#include "compiler/ops/object.hpp"

// Python's operators, on plain values and on tensors.
namespace shardcheck {

Object unary_operator(const std::string& symbol, const Object& x);
Object binary_operator(const std::string& symbol, const Object& a, const Object& b, Graph& graph);
Object indexed(const Object& base, const Object::List& indices);

/// Torch's name for an operator on tensors.
std::string operator_name(const std::string& symbol, bool is_unary);
std::vector<std::string> operator_names();

/// Throws InputError if a plain number is not finite.
double checked_real(double value);

}  // namespace shardcheck
