#include "checker/configs/model_config.hpp"

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>

#include "compiler/read/reader.hpp"
#include "compiler/syntax/limits.hpp"
#include "core/base/error.hpp"
#include "core/base/files.hpp"

namespace shardcheck {
namespace {

// Whether an architecture has a feature, or leaves that to a key of the config.
enum class Has : uint8_t { never, if_asked, always };

struct Architecture {
  std::string_view model_type;
  std::string_view class_name;
  std::optional<int64_t> kv_heads = {};  // These three are the defaults of their keys.
  std::optional<int64_t> head_dim = {};
  int64_t max_positions = 0;
  Has qkv_bias = Has::never;
  Has output_bias = Has::never;
  Has mlp_bias = Has::never;
  Has sliding_window = Has::never;
  bool has_qk_norm = false;
  double norm_eps = 1e-6;
  double rope_base = 10000;
  std::optional<int64_t> window = 4096;
};

constexpr std::array architectures{Architecture{.model_type = "llama",
                                                .class_name = "LlamaForCausalLM",
                                                .max_positions = 2048,
                                                .qkv_bias = Has::if_asked,
                                                .output_bias = Has::if_asked,
                                                .mlp_bias = Has::if_asked},
                                   Architecture{.model_type = "mistral",
                                                .class_name = "MistralForCausalLM",
                                                .kv_heads = 8,
                                                .max_positions = 131072,
                                                .sliding_window = Has::always},
                                   Architecture{.model_type = "qwen2",
                                                .class_name = "Qwen2ForCausalLM",
                                                .kv_heads = 32,
                                                .max_positions = 32768,
                                                .qkv_bias = Has::always,
                                                .sliding_window = Has::if_asked},
                                   Architecture{.model_type = "qwen3",
                                                .class_name = "Qwen3ForCausalLM",
                                                .kv_heads = 32,
                                                .head_dim = 128,
                                                .max_positions = 32768,
                                                .qkv_bias = Has::if_asked,
                                                .output_bias = Has::if_asked,
                                                .sliding_window = Has::if_asked,
                                                .has_qk_norm = true},
                                   Architecture{.model_type = "mixtral",
                                                .class_name = "MixtralForCausalLM",
                                                .kv_heads = 8,
                                                .max_positions = 131072,
                                                .sliding_window = Has::always,
                                                .norm_eps = 1e-5,
                                                .rope_base = 1e6,
                                                .window = std::nullopt},
                                   Architecture{.model_type = "qwen3_moe",
                                                .class_name = "Qwen3MoeForCausalLM",
                                                .kv_heads = 4,
                                                .max_positions = 32768,
                                                .qkv_bias = Has::if_asked,
                                                .output_bias = Has::if_asked,
                                                .sliding_window = Has::if_asked,
                                                .has_qk_norm = true},
                                   Architecture{.model_type = "deepseek_v3",
                                                .class_name = "DeepseekV3ForCausalLM",
                                                .max_positions = 4096,
                                                .qkv_bias = Has::if_asked,
                                                .output_bias = Has::if_asked}};

[[noreturn]] void refuse_architecture(const Yaml& name) {
  std::vector<std::string> known;
  for (const Architecture& one : architectures)
    known.push_back(text("{} ({})", one.model_type, one.class_name));
  throw InputError(name.location, text("the architecture `{}` is not supported", name),
                   "`init --from` knows " + join(known, ", "));
}

// Another head on a known body, as for classification, has other params, so it is refused too.
const Architecture& architecture_of(const Yaml& config) {
  const Yaml* type = config.find("model_type");
  const Yaml* listed = config.find("architectures");
  const std::vector<Yaml> classes = listed ? one_or_many(*listed) : std::vector<Yaml>{};
  if (!type && classes.empty()) {
    throw InputError(config.location, "this is no model's config: it has no `model_type`",
                     "give the config.json that lies beside a Hugging Face model's weights");
  }
  const auto is_class_of = [&](const Architecture& one) {
    return lower_case(word_of(classes[0])) == lower_case(one.class_name);
  };
  const auto* found = std::ranges::find_if(architectures, [&](const Architecture& one) {
    return type ? lower_case(word_of(*type)) == one.model_type : is_class_of(one);
  });
  if (found == architectures.end()) refuse_architecture(type ? *type : classes[0]);
  if (!classes.empty() && !is_class_of(*found)) refuse_architecture(classes[0]);
  return *found;
}

// JSON is YAML, whose reader keeps the line of each value.
Yaml parse_config(const std::string& path) {
  const auto file = decode_source(path, read_file(path, limits::spec_bytes));
  Yaml config;
  try {
    config = parse_yaml(file);
  } catch (const InputError& error) {
    throw InputError(error.location, "this is not valid JSON");
  }
  if (config.kind == Yaml::Kind::map) return config;
  throw InputError({file}, "this is no model's config, which is a JSON object");
}

class ConfigReader {
 public:
  explicit ConfigReader(const Yaml& config) : config_(config) {}

  const Yaml* given(std::string_view key) const {
    const Yaml* value = config_.find(key);
    return value && !is_none(*value) ? value : nullptr;
  }

  int64_t size(const char* key) const {
    if (const Yaml* value = given(key)) return reader_.integer(*value, 1, most_size);
    throw InputError(config_.location, text("the config has no `{}`", key));
  }

  // A key that is null has the meaning `otherwise`, even where one that is left out does not.
  int64_t size(const char* key, std::optional<int64_t> left_out, int64_t otherwise) const {
    return given(key) ? size(key) : config_.find(key) ? otherwise : left_out.value_or(otherwise);
  }

  int64_t count(const char* key, int64_t left_out) const {
    return given(key)          ? reader_.integer(*given(key), 0, most_size)
           : config_.find(key) ? 0
                               : left_out;
  }

  // The first of these keys that is there, as releases of `transformers` spell some differently.
  int64_t size_by_any(const char* key, const char* other, int64_t left_out) const {
    return size(given(key) ? key : other, left_out, left_out);
  }

  bool flag(const char* key, bool left_out) const {
    return given(key) ? reader_.boolean(*given(key)) : left_out;
  }

  Location location(const char* key) const { return (given(key) ? *given(key) : config_).location; }

  double number(const Yaml* value, double otherwise) const {
    return value && !is_none(*value) ? reader_.number(*value) : otherwise;
  }

  bool has(Has feature, const char* key) const {
    return feature == Has::always ||
           (feature == Has::if_asked && given(key) && reader_.boolean(*given(key)));
  }

  std::string activation() const {
    const Yaml* name = given("hidden_act");
    const char* tanh_gelu = "gelu({}, approximate=\"tanh\")";
    return std::array{"silu({})", "silu({})", "relu({})", "gelu({})", tanh_gelu, tanh_gelu}.at(
        name ? choice_of(*name, {"silu", "swish", "relu", "gelu", "gelu_new", "gelu_pytorch_tanh"})
             : 0);
  }

 private:
  static constexpr int64_t most_size = int64_t{1} << 28;

  const Yaml& config_;
  Spec no_spec_;
  ValueReader reader_{no_spec_};
};

// Qwen3-MoE may put dense layers anywhere, but a spec repeats one module and then another.
int64_t leading_dense_layers(const ConfigReader& reader, int64_t layers) {
  const Yaml* listed = reader.given("mlp_only_layers");
  std::set<std::string> dense;
  for (const Yaml& layer : listed ? one_or_many(*listed) : std::vector<Yaml>{})
    dense.insert(word_of(layer));
  int64_t leading = 0;
  while (dense.erase(std::to_string(leading)) > 0) ++leading;
  if (dense.empty() && reader.size("decoder_sparse_step", 1, 1) == 1)
    return std::min(leading, layers);
  throw InputError(reader.location(dense.empty() ? "decoder_sparse_step" : "mlp_only_layers"),
                   "dense layers between layers of experts are not supported",
                   "write the spec for experts in every layer, and then edit its `model`");
}

std::optional<ExpertsConfig> read_experts(const ConfigReader& reader, const ModelConfig& model) {
  if (model.model_type == "mixtral") {
    return ExpertsConfig{.count = reader.size_by_any("num_local_experts", "num_experts", 8),
                         .top_k = reader.size("num_experts_per_tok", 2, 2),
                         .ffn = model.ffn};
  }
  if (model.model_type == "qwen3_moe") {
    return ExpertsConfig{.count = reader.size_by_any("num_experts", "num_local_experts", 128),
                         .top_k = reader.size("num_experts_per_tok", 8, 8),
                         .ffn = reader.size("moe_intermediate_size", 768, 768),
                         .dense_layers = leading_dense_layers(reader, model.layers),
                         .normalises_gates = reader.flag("norm_topk_prob", false)};
  }
  if (model.model_type != "deepseek_v3") return std::nullopt;
  const int64_t ffn = reader.size("moe_intermediate_size", 2048, 2048);
  return ExpertsConfig{
      .count = reader.size_by_any("n_routed_experts", "num_local_experts", 256),
      .top_k = reader.size("num_experts_per_tok", 8, 8),
      .ffn = ffn,
      .shared_ffn = ffn * reader.count("n_shared_experts", 1),
      .dense_layers = std::min(reader.count("first_k_dense_replace", 3), model.layers),
      .normalises_gates = reader.flag("norm_topk_prob", true),
      .groups = reader.size("n_group", 8, 1),
      .top_groups = reader.size("topk_group", 4, 1),
      .gate_scale = reader.number(reader.given("routed_scaling_factor"), 2.5)};
}

void check_experts(const ExpertsConfig& experts, const ConfigReader& reader) {
  if (experts.top_k > experts.count) {
    throw InputError(
        reader.location("num_experts_per_tok"),
        text("each token is to have {} of {}", experts.top_k, counted(experts.count, "expert")));
  }
  if (experts.groups > 0 &&
      (experts.count % experts.groups != 0 || experts.count < 2 * experts.groups ||
       experts.top_groups > experts.groups)) {
    throw InputError(
        reader.location("n_group"),
        text("the router cannot choose {} of {} equal groups of {}, with two or more in each",
             experts.top_groups, experts.groups, counted(experts.count, "expert")));
  }
}

}  // namespace

ModelConfig read_model_config(std::string path) {
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored))
    path = std::filesystem::path(path) / "config.json";
  const Yaml config = parse_config(path);
  const Architecture& kind = architecture_of(config);
  const ConfigReader reader(config);
  ModelConfig model{.model_type = std::string(kind.model_type),
                    .vocab = reader.size("vocab_size"),
                    .hidden = reader.size("hidden_size"),
                    .ffn = reader.size("intermediate_size"),
                    .layers = reader.size("num_hidden_layers"),
                    .heads = reader.size("num_attention_heads"),
                    .activation = reader.activation(),
                    .ties_embeddings = reader.has(Has::if_asked, "tie_word_embeddings"),
                    .has_qkv_bias = reader.has(kind.qkv_bias, "attention_bias"),
                    .has_output_bias = reader.has(kind.output_bias, "attention_bias"),
                    .has_mlp_bias = reader.has(kind.mlp_bias, "mlp_bias"),
                    .has_qk_norm = kind.has_qk_norm};
  model.kv_heads = reader.size("num_key_value_heads", kind.kv_heads, model.heads);
  model.head_dim = reader.size("head_dim", kind.head_dim, model.hidden / model.heads);
  model.norm_eps = reader.number(reader.given("rms_norm_eps"), kind.norm_eps);
  const Yaml* rope = reader.given("rope_parameters");
  model.rope_base = reader.number(rope ? rope->find("rope_theta") : nullptr,
                                  reader.number(reader.given("rope_theta"), kind.rope_base));
  const int64_t positions = reader.size("max_position_embeddings", {}, kind.max_positions);
  const bool slides = reader.has(kind.sliding_window, "use_sliding_window");
  model.longest_sequence =
      slides ? std::min(positions, reader.size("sliding_window", kind.window, positions))
             : positions;
  model.experts = read_experts(reader, model);
  if (model.experts) check_experts(*model.experts, reader);
  if (model.experts && model.experts->dense_layers == model.layers) model.experts.reset();
  if (model.model_type == "deepseek_v3") {
    model.latent = {.q_rank = reader.count("q_lora_rank", 1536),
                    .kv_rank = reader.size("kv_lora_rank", 512, 512),
                    .rotary = reader.size("qk_rope_head_dim", 64, 64),
                    .v_dim = reader.size("v_head_dim", 128, 128)};
    model.kv_heads = model.heads;
    model.head_dim = reader.size("qk_nope_head_dim", 128, 128) + model.latent->rotary;
  }

  const Location& at_heads = config.find("num_attention_heads")->location;
  if (model.heads % model.kv_heads != 0) {
    throw InputError(at_heads, text("the {} heads are not a multiple of `num_key_value_heads`, {}",
                                    model.heads, model.kv_heads));
  }
  if (const int64_t rotary = model.latent ? model.latent->rotary : model.head_dim;
      rotary == 0 || rotary % 2 != 0) {
    throw InputError(at_heads,
                     text("a head has {} features, but rotary positions need pairs", rotary));
  }
  return model;
}

}  // namespace shardcheck
