#include <dlfcn.h>

#include <filesystem>

#include "core/error.hpp"
#include "real/job/processes.hpp"
#include "real/wire.hpp"

namespace shardcheck::real {

std::unique_ptr<Wire> open_wire(const std::string& backend, const WireOptions& options) {
  namespace fs = std::filesystem;
  const std::string name = text("libshardcheck_{}.so", backend);
  const char* needs = backend == "cuda" ? "CUDA and NCCL" : "MPI";
  const fs::path folder = fs::path(own_program()).parent_path();
  for (const fs::path& path : {folder / name, folder / "../lib/shardcheck" / name}) {
    if (std::error_code ignored; !fs::exists(path, ignored)) continue;
    // Global, because MPI's own plug-ins look for its symbols there.
    void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
    void* entry = module ? dlsym(module, "shardcheck_new_wire") : nullptr;
    if (!entry) throw Unavailable(text("--backend {} needs {}: {}", backend, needs, dlerror()));
    return std::unique_ptr<Wire>(reinterpret_cast<decltype(&shardcheck_new_wire)>(entry)(options));
  }
  throw Unavailable(
      text("--backend {} needs {}, and this program was built without: there is no {} "
           "beside it",
           backend, needs, name));
}

}  // namespace shardcheck::real
