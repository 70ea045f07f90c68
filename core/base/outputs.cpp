#include "core/base/outputs.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <set>

#include "core/base/error.hpp"

namespace shardcheck {
namespace {

namespace fs = std::filesystem;

// Specs are compiled side by side, and each claims the files that it loads.
class ClaimedFiles {
 public:
  void add(const std::string& path) {
    const std::lock_guard lock(mutex_);
    files_.insert(resolved(path));
  }

  bool has(const std::string& path) {
    const std::lock_guard lock(mutex_);
    const fs::path file = resolved(path);
    std::error_code ignored;
    return std::ranges::any_of(files_, [&](const fs::path& claimed) {
      return claimed == file || fs::equivalent(claimed, file, ignored);
    });
  }

 private:
  static fs::path resolved(const std::string& path) {
    std::error_code failure;
    const fs::path real = fs::weakly_canonical(fs::absolute(path, failure), failure);
    return failure ? fs::path(path) : real;
  }

  std::mutex mutex_;
  std::set<fs::path> files_;
};

ClaimedFiles claimed_inputs;
ClaimedFiles claimed_outputs;

bool is_device_or_pipe(const std::string& path) {
  std::error_code ignored;
  return fs::is_other(path, ignored);
}

[[noreturn]] void refuse_input(const std::string& path) {
  throw InputError(text("{} is an input, so it cannot be an output too", path),
                   "choose another name for the output");
}

}  // namespace

void claim_input(const std::string& path) {
  claimed_inputs.add(path);
  if (claimed_outputs.has(path)) refuse_input(path);
}

void claim_output(const std::string& path, const OutputFormat& format) {
  if (is_device_or_pipe(path)) return;
  require_replaceable(path, format);
  claimed_outputs.add(path);
}

void require_unclaimed(const std::string& path) {
  if (claimed_inputs.has(path)) refuse_input(path);
  if (claimed_outputs.has(path)) throw InputError(text("two outputs cannot both go to {}", path));
}

void require_replaceable(const std::string& path, const OutputFormat& format) {
  require_unclaimed(path);
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored) || fs::is_empty(path, ignored)) return;
  if (!format.recognises(path)) {
    throw InputError(text("{} is not {} of shardcheck's, so it is left alone", path, format.name),
                     "choose another name for the output, or delete that file yourself");
  }
}

std::string start_of_file(const std::string& path, size_t bytes) {
  std::ifstream file(path, std::ios::binary);
  std::string start(bytes, '\0');
  file.read(start.data(), std::streamsize(bytes));
  start.resize(size_t(file.gcount()));
  return start;
}

}  // namespace shardcheck
