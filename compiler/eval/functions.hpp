#pragma once

#include <string>
#include <vector>

#include "compiler/eval/arguments.hpp"

namespace shardcheck {

struct ExprSite;

/// Where a function may be called.
enum class Use : uint8_t {
  anywhere,
  data,   ///< In `inputs` and `params`.
  steps,  ///< In steps, of the model or a block.
  block,
};

/// What sets some functions apart. Code asks these, and never tests a function's name.
struct BuiltinTraits {
  Use use = Use::anywhere;
  bool allowed_in_constants = false;  ///< Though it is a block's, as `size` is.
  bool is_collective = false;         ///< Lists of ops show the call that it makes, in its place.
  bool lists_gradient = true;  ///< Otherwise lists of ops have no `NAME_grad`, only any calls.
  bool draws_arguments_once = false;  ///< Its random arguments are the first training step's.
  bool gives_earlier_steps = false;   ///< The tensors in its list have names and probes already.
  bool keeps_statistics = false;      ///< It sets ExprSite::statistics for its step.
  /// If it communicates, a second stream could start a gradient's reduction on one rank while
  /// another rank is in this function's.
  bool needs_one_stream = false;
};

/// One of the functions that a spec may call.
struct Builtin {
  using Body = Object (*)(const Arguments&, ExprSite&);

  Builtin(const char* name, const char* parameters, Body body, BuiltinTraits traits = {})
      : name(name), parameters(parameters), body(body), traits(traits) {}

  std::string name;
  Parameters parameters;
  Body body;
  BuiltinTraits traits;
};

using Builtins = std::vector<Builtin>;

// A file of functions/ each.
Builtins data_functions();
Builtins constant_functions();
Builtins elementwise_functions();
Builtins shape_functions();
Builtins reduction_functions();
Builtins layer_functions();
Builtins expert_functions();
Builtins plain_functions();
Builtins block_functions();

/// Of two functions with one name, `for_block` picks the block's. Null if there is none.
const Builtin* find_builtin(const std::string& name, bool for_block);
std::vector<std::string> builtin_names();

/// The traits of the function that `find_builtin` gives; the defaults if there is none.
BuiltinTraits traits_of(const std::string& name, bool for_block = false);

/// Every name that a call or an operator has in lists of ops.
std::vector<std::string> op_names();

/// The type that a `dtype` argument names.
DType dtype_argument(const Arguments& arguments, const ExprSite& site, DType otherwise);

/// The axes that a word or a list of words names.
std::vector<int> axes_named(const Object& words, const ExprSite& site);

/// A key for the random numbers of this call, or with a `seed` for every call with that seed.
uint64_t random_key(const Arguments& arguments, const ExprSite& site,
                    std::optional<int64_t> seed = {});

Object dropout(const Arguments& arguments, ExprSite& site);

}  // namespace shardcheck
