#pragma once

#include <boost/container/small_vector.hpp>

namespace shardcheck {

/// A vector that holds its first few items in itself. Every instruction of every rank makes and
/// drops several shapes and lists of operands, which would otherwise all come from the heap.
template <class T, size_t inline_items = 4>
using SmallVector = boost::container::small_vector<T, inline_items>;

}  // namespace shardcheck
