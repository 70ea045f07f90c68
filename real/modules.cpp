#include <dlfcn.h>

#include "core/base/error.hpp"
#include "real/job/module_path.hpp"
#include "real/transport/wire.hpp"

namespace shardcheck::real {

std::unique_ptr<Wire> open_wire(const std::string& backend, const WireOptions& options) {
  // Global, because MPI's own plug-ins look for its symbols there.
  void* module = dlopen(module_path(backend, backend).c_str(), RTLD_NOW | RTLD_GLOBAL);
  void* entry = module ? dlsym(module, "shardcheck_new_wire") : nullptr;
  if (!entry) {
    const char* hint = backend == "cuda" ? ". With pip, install 'shardcheck[cuda]'" : "";
    throw Unavailable(
        text("--backend {} needs {}: {}{}", backend, libraries_of(backend), dlerror(), hint));
  }
  return std::unique_ptr<Wire>(reinterpret_cast<decltype(&shardcheck_new_wire)>(entry)(options));
}

}  // namespace shardcheck::real
