#include "real/job/module_path.hpp"

#include <filesystem>

#include "core/base/error.hpp"
#include "real/job/processes.hpp"

namespace shardcheck::real {

const char* libraries_of(const std::string& backend) {
  return backend == "cuda" ? "CUDA and NCCL 2.14 or later" : "MPI";
}

std::string module_path(const std::string& name, const std::string& backend) {
  namespace fs = std::filesystem;
  const std::string file = text("libshardcheck_{}.so", name);
  const fs::path folder = fs::path(own_program()).parent_path();
  for (const fs::path& path : {folder / file, folder / "../lib/shardcheck" / file}) {
    if (std::error_code ignored; fs::exists(path, ignored)) return path;
  }
  throw Unavailable(
      text("--backend {} needs {}, and this program was built without: there is no {} beside it",
           backend, libraries_of(backend), file));
}

}  // namespace shardcheck::real
