#pragma once

#include "checker/configs/model_config.hpp"

namespace shardcheck {

/// A spec of the model at its true size, with a plan that fits H100s.
std::string true_size_spec(const ModelConfig& model);

/// The same model and plan, small enough for `run`. It includes the other, whose file it is given.
std::string small_spec(const ModelConfig& model, const std::string& true_size_file);

}  // namespace shardcheck
