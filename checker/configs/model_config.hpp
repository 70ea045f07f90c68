#pragma once

#include <cstdint>
#include <string>

namespace shardcheck {

/// A decoder like Llama, as a Hugging Face `config.json` describes it.
struct ModelConfig {
  std::string model_type;
  int64_t vocab = 0;
  int64_t hidden = 0;
  int64_t ffn = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t longest_sequence = 0;  ///< That each of its positions attends to in full.
  double norm_eps = 0;
  double rope_base = 0;
  std::string activation = {};  ///< A function of specs, with `{}` for its argument.
  bool ties_embeddings = false;
  bool has_qkv_bias = false;
  bool has_output_bias = false;  ///< Of attention.
  bool has_mlp_bias = false;
  bool has_qk_norm = false;
};

/// `path` is the file, or the folder that holds it. A key that is left out has the default of
/// `transformers`, but for the main sizes. Throws InputError, also for an unknown architecture.
ModelConfig read_model_config(std::string path);

}  // namespace shardcheck
