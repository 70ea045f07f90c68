#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace shardcheck {

/// The layers whose MLP is a mixture of experts.
struct ExpertsConfig {
  int64_t count = 0;
  int64_t top_k = 0;
  int64_t ffn = 0;
  int64_t shared_ffn = 0;    ///< Of the expert that every token goes to; 0 if there is none.
  int64_t dense_layers = 0;  ///< They come first.
  bool normalises_gates = true;
  /// If not 0, the router is DeepSeek-V3's: sigmoids, and only the best groups of experts.
  int64_t groups = 0;
  int64_t top_groups = 0;
  double gate_scale = 1;
};

/// Multi-head latent attention. A head's query and key end in `rotary` features that have
/// positions.
struct LatentConfig {
  int64_t q_rank = 0;  ///< 0 if queries are made directly.
  int64_t kv_rank = 0;
  int64_t rotary = 0;
  int64_t v_dim = 0;
};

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
  std::optional<ExpertsConfig> experts = {};
  std::optional<LatentConfig> latent = {};
};

/// `path` is the file, or the folder that holds it. A key that is left out has the default of
/// `transformers`, but for the main sizes. Throws InputError, also for an unknown architecture.
ModelConfig read_model_config(std::string path);

}  // namespace shardcheck
