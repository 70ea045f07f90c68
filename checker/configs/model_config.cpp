#include "checker/configs/model_config.hpp"

#include <algorithm>
#include <array>
#include <filesystem>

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
                                                .has_qk_norm = true}};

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
  model.norm_eps = reader.number(reader.given("rms_norm_eps"), 1e-6);
  const Yaml* rope = reader.given("rope_parameters");
  model.rope_base = reader.number(rope ? rope->find("rope_theta") : nullptr,
                                  reader.number(reader.given("rope_theta"), 10000));
  const int64_t positions = reader.size("max_position_embeddings", {}, kind.max_positions);
  const bool slides = reader.has(kind.sliding_window, "use_sliding_window");
  model.longest_sequence =
      slides ? std::min(positions, reader.size("sliding_window", 4096, positions)) : positions;

  const Location& at_heads = config.find("num_attention_heads")->location;
  if (model.heads % model.kv_heads != 0) {
    throw InputError(at_heads, text("the {} heads are not a multiple of `num_key_value_heads`, {}",
                                    model.heads, model.kv_heads));
  }
  if (model.head_dim == 0 || model.head_dim % 2 != 0) {
    throw InputError(
        at_heads, text("a head has {} features, but rotary positions need pairs", model.head_dim));
  }
  return model;
}

}  // namespace shardcheck
