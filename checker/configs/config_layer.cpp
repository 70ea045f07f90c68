#include "checker/configs/config_layer.hpp"

#include "core/base/text.hpp"

namespace shardcheck {
namespace {

class LayerWriter {
 public:
  LayerWriter(const ModelConfig& model, const std::string& repeat)
      : model_(model), instances_(repeat + ".*.") {}

  LayerText write(const std::string& module, bool has_experts) {
    add_gathered_input("attn", "x");
    model_.latent ? add_latent_heads(*model_.latent) : add_heads();
    add_step("context", "attention(q, k, v, causal=true)");
    add_step("attn_out", linear("o", "flatten(transpose(context, 1, 2), 2)", "hidden",
                                model_.latent ? "heads * v_dim" : "heads * head_dim",
                                model_.has_output_bias, 1));
    add_step("h", "x + attn_out");
    has_experts ? add_experts(model_.experts.value()) : add_mlp();
    add_step("out", "h + mlp_out");
    for (const char* step : {"attn_out", "mlp_out"}) place(step, "tp: shard(1)");
    for (const char* step : {"k", "v"}) place(step, "cp: replicate");
    place("context", "cp: shard(2)");
    layer_.module =
        text("  {}:\n    args: [x]\n    params:\n{}    steps:\n{}", module, params_, steps_);
    return layer_;
  }

 private:
  void add_step(std::string_view name, const std::string& expression) {
    steps_ += text("      - {}: {}\n", name, expression);
  }
  void add_fused_step(const std::string& name, const std::string& expression) {
    add_step(name, expression);
    layer_.fused.push_back(instances_ + name);
  }
  void place(std::string_view name, std::string_view placement) {
    layer_.place += text("  {}{}: {{{}}}\n", instances_, name, placement);
  }

  void add_norm(const std::string& step, std::string_view x, const std::string& weight,
                std::string_view size) {
    params_ += text("      {}: normal([{}], mean=1, std=0.1)\n", weight, size);
    add_fused_step(step, text("rms_norm({}, {}, eps=eps)", x, weight));
  }

  void add_gathered_input(const std::string& part, std::string_view x) {
    add_norm(part + "_in", x, part + "_norm_w", "hidden");
    place(part + "_in", "tp: replicate");
    layer_.gather_again.push_back(instances_ + part + "_in");
  }

  // Gives the call that applies it to `x`. A layer that is cut by its outputs has a cut bias too.
  std::string linear(const std::string& name, std::string_view x, std::string_view out,
                     std::string_view in, bool has_bias, std::optional<int> cut_dim = {}) {
    params_ += text("      w{}: normal([{}, {}], std=init)\n", name, out, in);
    if (cut_dim) place("w" + name, text("tp: shard({})", *cut_dim));
    if (!has_bias) return text("linear({}, w{})", x, name);
    params_ += text("      b{}: normal([{}], std=0.1)\n", name, out);
    if (cut_dim == 0) place("b" + name, "tp: shard(0)");
    return text("linear({0}, w{1}, b{1})", x, name);
  }

  void add_heads() {
    for (const std::string name : {"q", "k", "v"}) {
      const std::string heads = name == "q" ? "heads" : "kv_heads";
      std::string split = text(
          "unflatten({}, 2, [{}, head_dim])",
          linear(name, "attn_in", heads + " * head_dim", "hidden", model_.has_qkv_bias, 0), heads);
      if (model_.has_qk_norm && name != "v") {
        add_norm(name + "_normed", split, name + "_norm_w", "head_dim");
        split = name + "_normed";
      }
      const std::string by_head = text("transpose({}, 1, 2)", split);
      add_step(name, name == "v" ? by_head : text("rope({}, base=rope_base)", by_head));
    }
  }

  void add_latent_heads(const LatentConfig& latent) {
    const auto by_head = [](const std::string& x) {
      return text("transpose(unflatten({}, 2, [heads, -1]), 1, 2)", x);
    };
    const bool has_rank = latent.q_rank > 0;
    if (has_rank)
      add_norm("q_latent", linear("q_down", "attn_in", "q_rank", "hidden", model_.has_qkv_bias),
               "q_norm_w", "q_rank");
    add_step("q_heads", by_head(linear("q", has_rank ? "q_latent" : "attn_in", "heads * head_dim",
                                       has_rank ? "q_rank" : "hidden", false, 0)));
    add_fused_step(
        "q", "cat([q_heads[..., :-rotary], rope(q_heads[..., -rotary:], base=rope_base)], -1)");
    add_step("latent",
             linear("kv_down", "attn_in", "kv_rank + rotary", "hidden", model_.has_qkv_bias));
    add_norm("kv_latent", "latent[..., :kv_rank]", "kv_norm_w", "kv_rank");
    add_step("kv", by_head(linear("kv", "kv_latent", "heads * (head_dim - rotary + v_dim)",
                                  "kv_rank", false, 0)));
    add_step("k_rotary", "rope(latent[:, none, :, kv_rank:], base=rope_base)");
    add_step("k", "cat([kv[..., :-v_dim], expand(k_rotary, [-1, heads, -1, -1])], -1)");
    add_step("v", "kv[..., -v_dim:]");
  }

  void add_mlp() {
    add_gathered_input("mlp", "h");
    add_step("gate", linear("_gate", "mlp_in", "ffn", "hidden", model_.has_mlp_bias, 0));
    add_step("up", linear("_up", "mlp_in", "ffn", "hidden", model_.has_mlp_bias, 0));
    add_fused_step("gated", text(model_.activation, "gate") + " * up");
    add_step("mlp_out", linear("_down", "gated", "hidden", "ffn", model_.has_mlp_bias, 1));
  }

  void add_router(const ExpertsConfig& experts) {
    const std::string logits = linear("_router", "mlp_in", "experts", "hidden", false);
    add_step("scores", text(experts.groups > 0 ? "sigmoid({})" : "softmax({}, -1)", logits));
    std::string candidates = "scores";
    if (experts.groups > 0) {
      add_step("in_groups", "unflatten(detach(scores), 2, [groups, -1])");
      add_step("best_groups", "topk(sum(topk(in_groups, 2)[0], -1), top_groups)[1]");
      candidates =
          "flatten(where(sum(one_hot(best_groups, groups), 2)[..., none] > 0, in_groups, -1), 2)";
    }
    add_step("choice", text("topk({}, top_k)[1]", candidates));
    add_step("picked", "gather(scores, 2, choice)");
    add_step("gates",
             text("{}picked{}", experts.gate_scale == 1 ? "" : text("{} * ", experts.gate_scale),
                  experts.normalises_gates ? " / sum(picked, -1, keepdim=true)" : ""));
  }

  // The tokens stay cut by position, so the ranks of tp are more senders to the same experts.
  void add_experts(const ExpertsConfig& experts) {
    add_norm("mlp_in", "h", "mlp_norm_w", "hidden");
    add_router(experts);
    for (const char* name : {"gate", "up"})
      params_ += text("      expert_{}: normal([experts, expert_ffn, hidden], std=init)\n", name);
    params_ += "      expert_down: normal([experts, hidden, expert_ffn], std=init)\n";
    place("expert_*", "ep: shard(0)");
    add_step("sent", "dispatch(mlp_in, choice, experts)");
    place("sent", "ep: grouped");
    add_fused_step("gated", text(model_.activation, "grouped_linear(sent, expert_gate)") +
                                " * grouped_linear(sent, expert_up)");
    const std::string routed = "combine(grouped_linear(gated, expert_down), gates)";
    if (experts.shared_ffn == 0) return add_step("mlp_out", routed);
    const std::string gate =
        text(model_.activation, linear("_gate", "mlp_in", "shared_ffn", "hidden", false));
    add_fused_step("shared", gate + " * " + linear("_up", "mlp_in", "shared_ffn", "hidden", false));
    add_step("mlp_out", routed + " + " + linear("_down", "shared", "hidden", "shared_ffn", false));
  }

  const ModelConfig& model_;
  std::string instances_;
  std::string params_;
  std::string steps_;
  LayerText layer_;
};

}  // namespace

LayerText layer_text(const ModelConfig& model, const std::string& module, const std::string& repeat,
                     bool has_experts) {
  return LayerWriter(model, repeat).write(module, has_experts);
}

}  // namespace shardcheck
