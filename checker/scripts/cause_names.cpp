#include "checker/scripts/cause_names.hpp"

#include <algorithm>

#include "core/base/error.hpp"

namespace shardcheck::scripts {

void require_known_cause(const std::string& cause) {
  // docs/verify.md says what each means, and a test holds the two lists against each other.
  static const std::vector<std::string> known{"allocated-in-use",
                                              "backward-differs",
                                              "buffer-differs",
                                              "changed-after-backward",
                                              "different-data",
                                              "differs-from-kept",
                                              "dropout-masks-differ",
                                              "forward-differs",
                                              "freed-in-use",
                                              "gradient-scaled",
                                              "hang",
                                              "initial-weights",
                                              "library-race",
                                              "local-batch-norm",
                                              "loss-differs",
                                              "mean-of-means",
                                              "mismatch",
                                              "missing-wait",
                                              "never-synchronised",
                                              "not-finite",
                                              "not-reduced",
                                              "rates-differ",
                                              "replicas-differ",
                                              "restored-wrongly",
                                              "same-data",
                                              "same-dropout-mask",
                                              "state-not-restored",
                                              "summed-loss",
                                              "unfinished-copy",
                                              "unordered-streams",
                                              "update-differs",
                                              "wrapper-bypassed",
                                              "zero-gradients"};
  if (std::ranges::count(known, cause) > 0) return;
  const std::string near = suggestion(cause, known);
  throw InputError(text("no finding has the cause `{}`", cause),
                   near.empty() ? "the causes are " + join(known, ", ") : near);
}

}  // namespace shardcheck::scripts
