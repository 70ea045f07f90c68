// Takes the place of the loader of modules: the CUDA backend is linked in.
#include <cstdlib>

#include "core/base/error.hpp"
#include "real/transport/wire.hpp"
#include "tests/real/double/machine.hpp"

namespace shardcheck {
namespace {

int own_rank = -1;

}  // namespace

std::unique_ptr<real::Wire> real::open_wire(const std::string& backend,
                                            const WireOptions& options) {
  if (backend != "cuda") throw Unavailable("the double has only --backend cuda");
  own_rank = options.rank;
  return std::unique_ptr<Wire>(shardcheck_new_wire(options));
}

int test_double::global_rank() { return own_rank; }

int64_t test_double::setting(const char* variable, int64_t otherwise) {
  const char* value = std::getenv(variable);
  return value ? std::stoll(value) : otherwise;
}

bool test_double::planted(std::string_view fault) {
  static const char* const plant = std::getenv("SHARDCHECK_PLANT");
  return plant && (plant == fault || plant == text("{}@{}", fault, own_rank));
}

}  // namespace shardcheck
