#include "checker/configs/config_spec.hpp"

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>

#include "core/base/text.hpp"

namespace shardcheck {
namespace {

struct FirstPlan {
  int64_t seq = 0;
  int64_t dp = 1;
  int64_t tp = 1;
  bool recomputes = false;
};

// Fully sharded data parallelism, with one sequence a microbatch. Wide models also get tensor
// parallelism within a node. The rest of an 80 GiB device is left for logits, gathered params and
// the allocator.
FirstPlan first_plan(const ModelConfig& model) {
  constexpr double room_for_state = 20e9;
  constexpr double room_for_activations = 32e9;
  constexpr int64_t node = 8;
  constexpr int64_t features_a_rank = 2048;
  FirstPlan plan{.seq = std::min<int64_t>(model.longest_sequence, 4096)};
  while (plan.tp < node && model.hidden > 2 * features_a_rank &&
         model.hidden / plan.tp > features_a_rank && model.kv_heads % (2 * plan.tp) == 0)
    plan.tp *= 2;
  const auto hidden = double(model.hidden);
  const auto attended = double((model.heads + model.kv_heads) * model.head_dim);
  const double params = hidden * (double(model.layers) * (2 * attended + 3 * double(model.ffn)) +
                                  2 * double(model.vocab));
  // A param has 18 bytes: itself in bfloat16, and its master, gradient and two moments in float32.
  const auto ranks =
      std::bit_ceil(uint64_t(std::clamp(18 * params / room_for_state, 1.0, 65536.0)));
  plan.dp = std::max(int64_t(ranks), node) / plan.tp;
  const double kept_by_a_token = 2 * (4 * hidden + 2 * attended + 3 * double(model.ffn));
  plan.recomputes =
      kept_by_a_token * double(plan.seq * model.layers) / double(plan.tp) > room_for_activations;
  return plan;
}

// The lines of the block's `params`, and of `place`.
struct BlockParams {
  std::string params;
  std::string place;

  void add_norm(std::string_view name, std::string_view size) {
    params += text("      {}: normal([{}], mean=1, std=0.1)\n", name, size);
  }

  // Gives the call that applies it to `x`. A layer that is cut by its outputs has a cut bias too.
  std::string add_linear(std::string_view name, std::string_view x, std::string_view out,
                         std::string_view in, bool has_bias, int cut_dim) {
    params += text("      w{}: normal([{}, {}], std=init)\n", name, out, in);
    place += text("  layers.*.w{}: {{tp: shard({})}}\n", name, cut_dim);
    if (!has_bias) return text("linear({}, w{})", x, name);
    params += text("      b{}: normal([{}], std=0.1)\n", name, out);
    if (cut_dim == 0) place += text("  layers.*.b{}: {{tp: shard(0)}}\n", name);
    return text("linear({0}, w{1}, b{1})", x, name);
  }
};

std::string block_steps(const ModelConfig& model, BlockParams& block) {
  std::string steps;
  const auto add_step = [&](std::string_view name, const std::string& expression) {
    steps += text("      - {}: {}\n", name, expression);
  };
  block.add_norm("attn_norm_w", "hidden");
  add_step("attn_in", "rms_norm(x, attn_norm_w, eps=eps)");
  for (const std::string name : {"q", "k", "v"}) {
    const std::string heads = name == "q" ? "heads" : "kv_heads";
    std::string split = text(
        "unflatten({}, 2, [{}, head_dim])",
        block.add_linear(name, "attn_in", heads + " * head_dim", "hidden", model.has_qkv_bias, 0),
        heads);
    if (model.has_qk_norm && name != "v") {
      block.add_norm(name + "_norm_w", "head_dim");
      add_step(name + "_normed", text("rms_norm({}, {}_norm_w, eps=eps)", split, name));
      split = name + "_normed";
    }
    const std::string by_head = text("transpose({}, 1, 2)", split);
    add_step(name, name == "v" ? by_head : text("rope({}, base=rope_base)", by_head));
  }
  add_step("context", "attention(q, k, v, causal=true)");
  add_step("attn_out", block.add_linear("o", "flatten(transpose(context, 1, 2), 2)", "hidden",
                                        "heads * head_dim", model.has_output_bias, 1));
  add_step("h", "x + attn_out");
  block.add_norm("mlp_norm_w", "hidden");
  add_step("mlp_in", "rms_norm(h, mlp_norm_w, eps=eps)");
  add_step("gate", block.add_linear("_gate", "mlp_in", "ffn", "hidden", model.has_mlp_bias, 0));
  add_step("up", block.add_linear("_up", "mlp_in", "ffn", "hidden", model.has_mlp_bias, 0));
  add_step("gated", text(model.activation, "gate") + " * up");
  add_step("mlp_out", block.add_linear("_down", "gated", "hidden", "ffn", model.has_mlp_bias, 1));
  add_step("out", "h + mlp_out");
  return steps;
}

std::string vars_text(const ModelConfig& model, const FirstPlan& plan, int64_t microbatches) {
  return text(R"(vars:
  batch: {}
  seq: {}
  vocab: {}
  n_layers: {}
  hidden: {}
  heads: {}
  kv_heads: {}
  head_dim: {}
  ffn: {}
  eps: {}
  rope_base: {}
  init: hidden ** -0.5
)",
              plan.dp * microbatches, plan.seq, model.vocab, model.layers, model.hidden,
              model.heads, model.kv_heads, model.head_dim, model.ffn, model.norm_eps,
              model.rope_base);
}

std::string model_text(const ModelConfig& model, const BlockParams& block,
                       const std::string& steps) {
  return text(R"(
inputs:
  tokens: randint([batch, seq], 0, vocab)
  labels: randint([batch, seq], 0, vocab)
# Weights are [out, in], as in torch.nn.Linear.
params:
  table: normal([vocab, hidden], std=init)
  norm_w: normal([hidden], mean=1, std=0.1)
{}modules:
  block:
    args: [x]
    params:
{}    steps:
{}model:
  - embedded: embedding(tokens, table)
  - layers: repeat(block, n_layers, embedded)
  - normed: rms_norm(layers, norm_w, eps=eps)
  - logits: linear(normed, {})
  - loss: cross_entropy(logits, labels)
)",
              model.ties_embeddings ? "" : "  head: normal([vocab, hidden], std=init)\n",
              block.params, steps, model.ties_embeddings ? "table" : "head");
}

std::string plan_keys(const ModelConfig& model, const BlockParams& block, const FirstPlan& plan,
                      int64_t microbatches) {
  return text(R"(
hardware: h100
mesh: [pp: 1, dp: {}, cp: 1, tp: {}]
pipeline: {{axis: pp, split: layers}}
place:
  tokens: [dp, cp]
  labels: [dp, cp]
  # Tensor parallelism, as in Megatron-LM.
  table: {{tp: shard(0)}}
{}{}  logits: {{tp: shard(2)}}
  # Sequence parallelism: between the products, activations are cut by position.
  embedded: {{tp: shard(1)}}
  layers.*.attn_out: {{tp: shard(1)}}
  layers.*.mlp_out: {{tp: shard(1)}}
  layers.*.attn_in: {{tp: replicate}}
  layers.*.mlp_in: {{tp: replicate}}
  normed: {{tp: replicate}}
  # Context parallelism: each rank keeps its queries, and gathers the keys and values.
  layers.*.k: {{cp: replicate}}
  layers.*.v: {{cp: replicate}}
  layers.*.context: {{cp: shard(2)}}
sharding: {{axis: [dp, cp], level: 3}}
runtime: {{streams: 2, overlap: [dp]}}
train:
  optimizer: adamw(lr=3e-4, betas=(0.9, 0.95), weight_decay=0.1)
  clip_grad_norm: 1.0
  master_dtype: float32
  grad_dtype: float32
  microbatches: {}
  recompute: [{}]
  gather_again: [layers.*.attn_in, layers.*.mlp_in]
  fused: [layers.*.*_in, {}layers.*.gated, normed, loss]
)",
              plan.dp, plan.tp, model.ties_embeddings ? "" : "  head: {tp: shard(0)}\n",
              block.place, microbatches, plan.recomputes ? "layers.*" : "",
              model.has_qk_norm ? "layers.*.*_normed, " : "");
}

}  // namespace

std::string true_size_spec(const ModelConfig& model) {
  constexpr int64_t microbatches = 8;
  const FirstPlan plan = first_plan(model);
  BlockParams block;
  const std::string steps = block_steps(model, block);
  return text("version: 1\nabout: A {} model at its true size, for `plan` and `search`.\n",
              model.model_type) +
         vars_text(model, plan, microbatches) + "dtype: bfloat16\n" +
         model_text(model, block, steps) + plan_keys(model, block, plan, microbatches);
}

std::string small_spec(const ModelConfig& model, const std::string& true_size_file) {
  constexpr int64_t kv_heads = 2;
  // A string of JSON is one of YAML too, whatever the file's name holds.
  const std::string quoted =
      nlohmann::json(true_size_file).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  return text(R"(version: 1
about: The same {} model and plan, small enough for `run`, with two ranks on each axis.
include: [{}]
vars: {{batch: 4, seq: 8, vocab: 32, n_layers: 2, hidden: 16, heads: {}, kv_heads: {}, head_dim: 4, ffn: 24}}
mesh: [pp: 2, dp: 2, cp: 2, tp: 2]
train: {{microbatches: 2}}
)",
              model.model_type, quoted, model.heads > model.kv_heads ? 2 * kv_heads : kv_heads,
              kv_heads);
}

}  // namespace shardcheck
