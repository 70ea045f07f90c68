#include "core/host_memory.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>

namespace shardcheck {

std::shared_ptr<std::byte> allocate_host(size_t bytes) {
  return {static_cast<std::byte*>(::operator new(bytes)),
          [](std::byte* block) { ::operator delete(block); }};
}

int64_t available_host_memory() {
  int64_t least = int64_t(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGE_SIZE);
  std::ifstream machine("/proc/meminfo");
  for (std::string key; machine >> key;) {
    if (int64_t kibibytes = 0; key == "MemAvailable:" && machine >> kibibytes) {
      least = kibibytes * 1024;
    }
  }
  for (const char* path :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (int64_t limit = 0; std::ifstream(path) >> limit) least = std::min(least, limit);
  }
  for (const auto resource : {RLIMIT_DATA, RLIMIT_AS}) {
    rlimit limit{};
    if (getrlimit(resource, &limit) == 0 && limit.rlim_cur < rlim_t(least)) {
      least = int64_t(limit.rlim_cur);
    }
  }
  return least;
}

}  // namespace shardcheck
