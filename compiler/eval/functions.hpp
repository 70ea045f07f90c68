#pragma once

#include <string>
#include <vector>

#include "compiler/eval/arguments.hpp"

namespace shardcheck {

struct Site;

/// One of the functions that a spec may call.
struct Builtin {
  using Body = Object (*)(const Arguments&, Site&);

  enum class Use : uint8_t {
    anywhere,
    data,   ///< In `inputs` and `params`.
    steps,  ///< In steps, of the model or a block.
    block,
  };

  Builtin(const char* name, const char* parameters, Body body, Use use = Use::anywhere)
      : name(name), parameters(parameters), body(body), use(use) {}

  std::string name;
  Parameters parameters;
  Body body;
  Use use;
};

using Builtins = std::vector<Builtin>;

// A file of functions/ each.
Builtins data_functions();
Builtins constant_functions();
Builtins elementwise_functions();
Builtins shape_functions();
Builtins reduction_functions();
Builtins layer_functions();
Builtins plain_functions();
Builtins block_functions();

/// Of two functions with one name, `for_block` picks the block's. Null if there is none.
const Builtin* find_builtin(const std::string& name, bool for_block);
std::vector<std::string> builtin_names();

/// Every name that a call or an operator has in lists of ops.
std::vector<std::string> op_names();

/// The type that a `dtype` argument names.
DType dtype_argument(const Arguments& arguments, const Site& site, DType otherwise);

/// The axes that a word or a list of words names.
std::vector<int> axes_named(const Object& words, const Site& site);

/// A key for the random numbers of this call, or with a `seed` for every call with that seed.
uint64_t random_key(const Arguments& arguments, const Site& site, std::optional<int64_t> seed = {});

Object dropout(const Arguments& arguments, Site& site);

}  // namespace shardcheck
