#pragma once

#include <functional>

#include "core/base/finding.hpp"
#include "real/real_backend.hpp"

namespace shardcheck::real {

struct ConformOptions {
  int ranks = 1;
  int64_t bytes = 0;  ///< Of the large buffers, which are timed.
  bool measures_links = false;
  bool is_quick = false;  ///< For ranks that take turns on a GPU, where every call is slow.
};

struct Conformance {
  std::vector<Finding> findings;
  std::vector<std::string> notes;
  std::string links_file;  ///< If it was asked for, and the transfers could be timed.
};

/// Sweeps every collective and every primitive on `backend`, and holds each rank's results against
/// the simulator's. The lines of a table go to `print` as they come.
Conformance conform(RealBackend& backend, Simulator& simulator, const ConformOptions& options,
                    const std::function<void(const std::string&)>& print);

}  // namespace shardcheck::real
