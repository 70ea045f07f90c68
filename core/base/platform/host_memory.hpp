#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace shardcheck {

/// Memory for a host tensor. Throws std::bad_alloc.
std::shared_ptr<std::byte> allocate_host(size_t bytes);

/// The bytes that this process may still use: the least that the machine, its control group and
/// its resource limits allow.
int64_t available_host_memory();

}  // namespace shardcheck
