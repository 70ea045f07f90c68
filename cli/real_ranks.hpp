#pragma once

#include <functional>
#include <memory>

#include "checker/result/result.hpp"
#include "cli/options.hpp"
#include "real/real_backend.hpp"

namespace shardcheck {

/// Null for the simulator. Under a launcher it returns only on rank 0: the others serve as ranks.
std::unique_ptr<real::RealBackend> make_real_backend(const Options& options);

/// `conform`. Its table goes to `print` as it comes.
Result conform_backend(real::RealBackend& backend, const Options& options,
                       const std::function<void(const std::string&)>& print);

}  // namespace shardcheck
