#include "checker/configs/config_spec.hpp"

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>

#include "checker/configs/config_layer.hpp"
#include "core/base/text.hpp"

namespace shardcheck {
namespace {

struct FirstPlan {
  int64_t seq = 0;
  int64_t pp = 1;
  int64_t dp = 1;
  int64_t ep = 1;
  int64_t tp = 1;
  int64_t microbatches = 8;
  bool recomputes = false;
};

// Fully sharded data parallelism, with one sequence a microbatch. Wide dense models also get tensor
// parallelism within a node. The rest of an 80 GiB device is left for logits, gathered params and
// the allocator.
FirstPlan first_plan(const ModelConfig& model) {
  constexpr double room_for_state = 20e9;
  constexpr double room_for_activations = 32e9;
  constexpr int64_t node = 8;
  constexpr int64_t features_a_rank = 2048;
  FirstPlan plan{.seq = std::min<int64_t>(model.longest_sequence, 4096)};
  while (!model.experts && plan.tp < node && model.hidden > 2 * features_a_rank &&
         model.hidden / plan.tp > features_a_rank && model.kv_heads % (2 * plan.tp) == 0)
    plan.tp *= 2;
  const ExpertsConfig mlp =
      model.experts.value_or(ExpertsConfig{.count = 1, .top_k = 1, .ffn = model.ffn});
  const auto hidden = double(model.hidden);
  const auto attended = double((model.heads + model.kv_heads) * model.head_dim);
  const double params =
      hidden * (double(model.layers) * (2 * attended + 3 * double(mlp.count) * double(mlp.ffn)) +
                2 * double(model.vocab));
  // A param has 18 bytes: itself in bfloat16, and its master, gradient and two moments in float32.
  const auto ranks = std::max(
      node,
      int64_t(std::bit_ceil(uint64_t(std::clamp(18 * params / room_for_state, 1.0, 65536.0)))));
  if (model.experts) {
    // Sharding cuts between whole experts, so more ranks than experts must be stages.
    const auto most = int64_t(std::bit_floor(uint64_t(mlp.count)));
    plan.pp = std::clamp<int64_t>(ranks / most, 1, int64_t(std::bit_floor(uint64_t(model.layers))));
    plan.ep = std::min({most, ranks / plan.pp, std::max(node, most / node)});
    plan.microbatches = std::max(plan.microbatches, 4 * plan.pp);
  }
  plan.dp = ranks / (plan.pp * plan.ep * plan.tp);
  const double kept_by_experts =
      double(mlp.top_k) * (3 * double(mlp.ffn) + (model.experts ? 2 * hidden : 0));
  const double kept_by_a_token = 2 * (4 * hidden + 2 * attended + kept_by_experts);
  plan.recomputes =
      kept_by_a_token * double(plan.seq * model.layers) / double(plan.tp) > room_for_activations;
  return plan;
}

bool has_dense_layers_first(const ModelConfig& model) {
  return model.experts && model.experts->dense_layers > 0;
}

LayerText all_layers(const ModelConfig& model) {
  LayerText all = layer_text(model, "block", "layers", model.experts.has_value());
  if (!has_dense_layers_first(model)) return all;
  const LayerText dense = layer_text(model, "dense_block", "dense", false);
  all.module = dense.module + all.module;
  all.place = dense.place + all.place;
  all.gather_again.insert(all.gather_again.begin(), dense.gather_again.begin(),
                          dense.gather_again.end());
  all.fused.insert(all.fused.begin(), dense.fused.begin(), dense.fused.end());
  return all;
}

// The sizes of a model, which are 0 where it has no use for one, and what they are in a small one.
struct SizeVar {
  const char* name;
  int64_t value;
  int64_t small;
};

std::vector<SizeVar> size_vars(const ModelConfig& model) {
  constexpr int64_t kv_heads = 2;
  const ExpertsConfig experts = model.experts.value_or(ExpertsConfig{});
  const LatentConfig latent = model.latent.value_or(LatentConfig{});
  std::vector<SizeVar> vars{
      {"vocab", model.vocab, 32},
      {"n_dense", experts.dense_layers, 1},
      {"n_layers", model.layers - experts.dense_layers, 2},
      {"hidden", model.hidden, 16},
      {"heads", model.heads, model.heads > model.kv_heads ? 2 * kv_heads : kv_heads},
      {"kv_heads", model.latent ? 0 : model.kv_heads, kv_heads},
      {"head_dim", model.head_dim, 4},
      {"rotary", latent.rotary, 2},
      {"v_dim", latent.v_dim, 4},
      {"q_rank", latent.q_rank, 6},
      {"kv_rank", latent.kv_rank, 5},
      {"ffn", model.experts && experts.dense_layers == 0 ? 0 : model.ffn, 24},
      {"experts", experts.count, 8},
      {"top_k", experts.top_k, 2},
      {"groups", experts.groups, 4},
      {"top_groups", experts.top_groups, 2},
      {"expert_ffn", experts.ffn, 6},
      {"shared_ffn", experts.shared_ffn, 6}};
  std::erase_if(vars, [](const SizeVar& var) { return var.value == 0; });
  return vars;
}

std::string vars_text(const ModelConfig& model, const FirstPlan& plan) {
  std::string lines =
      text("vars:\n  batch: {}\n  seq: {}\n", plan.dp * plan.ep * plan.microbatches, plan.seq);
  for (const SizeVar& var : size_vars(model)) lines += text("  {}: {}\n", var.name, var.value);
  return lines + text("  eps: {}\n  rope_base: {}\n  init: hidden ** -0.5\n", model.norm_eps,
                      model.rope_base);
}

std::string model_text(const ModelConfig& model, const LayerText& layers) {
  const bool has_dense = has_dense_layers_first(model);
  return text(R"(
inputs:
  tokens: randint([batch, seq], 0, vocab)
  labels: randint([batch, seq], 0, vocab)
# Weights are [out, in], as in torch.nn.Linear.
params:
  table: normal([vocab, hidden], std=init)
  norm_w: normal([hidden], mean=1, std=0.1)
{}modules:
{}model:
  - embedded: embedding(tokens, table)
{}  - layers: repeat(block, n_layers, {})
  - normed: rms_norm(layers, norm_w, eps=eps)
  - logits: linear(normed, {})
  - loss: cross_entropy(logits, labels)
)",
              model.ties_embeddings ? "" : "  head: normal([vocab, hidden], std=init)\n",
              layers.module, has_dense ? "  - dense: repeat(dense_block, n_dense, embedded)\n" : "",
              has_dense ? "dense" : "embedded", model.ties_embeddings ? "table" : "head");
}

std::string plan_keys(const ModelConfig& model, const LayerText& layers, const FirstPlan& plan) {
  const bool has_dense = has_dense_layers_first(model);
  return text(R"(
hardware: h100
mesh: [pp: {0}, dp: {1}, {2}cp: 1, tp: {3}]
pipeline: {{axis: pp, split: {4}}}
# Over tp, weights are cut as in Megatron-LM, and between the products, activations by position.
# Over cp, each rank keeps its queries, and gathers the keys and values.
place:
  tokens: [{5}, cp]
  labels: [{5}, cp]
  table: {{tp: shard(0)}}
{6}  embedded: {{tp: shard(1)}}
{7}  normed: {{tp: replicate}}
  logits: {{tp: shard(2)}}
sharding: {{axis: {8}}}
runtime: {{streams: 2, overlap: [dp]}}
train:
  optimizer: adamw(lr=3e-4, betas=(0.9, 0.95), weight_decay=0.1)
  clip_grad_norm: 1.0
  master_dtype: float32
  grad_dtype: float32
  microbatches: {9}
  recompute: [{10}]
  gather_again: [{11}]
  fused: [{12}, normed, loss]
)",
              plan.pp, plan.dp, model.experts ? text("ep: {}, ", plan.ep) : "", plan.tp,
              has_dense ? "[dense, layers]" : "layers", model.experts ? "[dp, ep]" : "dp",
              model.ties_embeddings ? "" : "  head: {tp: shard(0)}\n", layers.place,
              model.experts
                  ? "[dp, ep, cp], level: 3, params: {layers.*.expert_*: {axis: [dp, cp, tp]}}"
                  : "[dp, cp], level: 3",
              plan.microbatches,
              !plan.recomputes ? ""
              : has_dense      ? "dense.*, layers.*"
                               : "layers.*",
              join(layers.gather_again, ", "), join(layers.fused, ", "));
}

}  // namespace

std::string true_size_spec(const ModelConfig& model) {
  const FirstPlan plan = first_plan(model);
  const LayerText layers = all_layers(model);
  return text("version: 1\nabout: A {} model at its true size, for `plan` and `search`.\n",
              model.model_type) +
         vars_text(model, plan) + "dtype: bfloat16\n" + model_text(model, layers) +
         plan_keys(model, layers, plan);
}

std::string small_spec(const ModelConfig& model, const std::string& true_size_file) {
  // A string of JSON is one of YAML too, whatever the file's name holds.
  const std::string quoted =
      nlohmann::json(true_size_file).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  std::string sizes;
  for (const SizeVar& var : size_vars(model)) sizes += text(", {}: {}", var.name, var.small);
  // In two bytes, rounding sends tokens to other experts, which hides all else.
  return text(R"(version: 1
about: The same {} model and plan, small enough for `run`, with two ranks on each axis.
include: [{}]
vars: {{batch: {}, seq: 8{}}}
{}mesh: [pp: 2, dp: 2, {}cp: 2, tp: 2]
train: {{microbatches: 2}}
)",
              model.model_type, quoted, model.experts ? 8 : 4, sizes,
              model.experts ? "dtype: float32\n" : "", model.experts ? "ep: 2, " : "");
}

}  // namespace shardcheck
