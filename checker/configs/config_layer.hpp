#pragma once

#include <vector>

#include "checker/configs/model_config.hpp"

namespace shardcheck {

/// One kind of decoder layer, as the text of a spec.
struct LayerText {
  std::string module;  ///< Its entry of `modules`.
  std::string place;   ///< Its entries of `place`.
  std::vector<std::string> gather_again;
  std::vector<std::string> fused;
};

/// The module is called `module`, and its instances are those of the step `repeat`.
LayerText layer_text(const ModelConfig& model, const std::string& module, const std::string& repeat,
                     bool has_experts);

}  // namespace shardcheck
