#include "tests/support/random_spec.hpp"

#include <rapidcheck.h>
#include <rapidcheck/detail/TestListenerAdapter.h>

#include <algorithm>

#include "compiler/eval/evaluator.hpp"
#include "compiler/eval/site.hpp"
#include "core/base/error.hpp"

namespace shardcheck::testing {
namespace {

// In a form, X and Y are earlier tensors, D and E dims, P a new param as wide as X's last dim, V
// a new vector param of that width, I ids, R experts for each of X's vectors, and G a new param of
// three experts' matrices. None mixes rows, unless D or E is 0.
const std::vector<std::string> forms{
    "X + Y",
    "X * Y",
    "X - V",
    "X / (2 + sin(Y))",
    "tanh(X) * 3",
    "gelu(X)",
    "silu(X) * X",
    "where(Y > 0.01, X, 0)",
    "maximum(X, V)",
    "X @ P",
    "linear(X, P.T)",
    "X @ (P * V[:, none])",
    "X @ transpose(Y, -1, -2)",
    "sum(X, D)",
    "mean(X, D)",
    "mean(X, D, keepdim=true) * Y",
    "amax(X, D)",
    "X - amin(X, D, keepdim=true)",
    "var(X, D, correction=0)",
    "logsumexp(X, D)",
    "cumsum(X, D)",
    "softmax(X, D)",
    "layer_norm(X, V)",
    "rms_norm(X, V)",
    "transpose(X, D, E)",
    "flatten(X, D, E)",
    "unflatten(X, D, [2, -1])",
    "unflatten(X, D, [-1, 3])",
    "unsqueeze(X, D)",
    "cat([X, Y], D)",
    "stack([X, Y], D)",
    "narrow(X, D, 1, X.shape[D] - 1)",
    "chunk(X, 2, D)[-1]",
    "pad(X, [1, 2])",
    "repeat_interleave(X, 2, D)",
    "expand(unsqueeze(X, -1), X.shape + [3])",
    "topk(X, 1, D)[0]",
    "embedding(I, P)",
    "gather(X, -1, argmax(Y, -1, keepdim=true) % X.shape[-1])",
    "dropout(X, 0.3)",
    "detach(X) * Y",
    "scale_grad(X, 2)",
    "cross_entropy(X, argmax(X * V, -1), reduction='none', label_smoothing=0.1)",
    "attention(X, Y, Y, causal=true)",
    "softplus(X) * sign(Y)",
    "round(3 * X) - floor(Y) * X",
    "cumprod(tanh(X), D)",
    "sort(X, D)[0]",
    "norm(X, dim=D)",
    "normalize(X, dim=D)",
    "masked_fill(X, Y > 0.5, 2)",
    "roll(X, 1, D)",
    "X @ eye(X.shape[-1])",
    "cast(X, float8_e4m3fn) * Y",
    "combine(tanh(grouped_linear(dispatch(X, R, 3), G)))"};

// A spec is a function of a list of numbers, each of which settles one choice. 0 always makes the
// plainest, so that making the numbers smaller makes the spec simpler.
using Choices = std::vector<uint16_t>;

class SpecWriter {
 public:
  explicit SpecWriter(Choices choices)
      : choices_(std::move(choices)), graph_(origins_, DType::float64), scope_(nullptr) {}

  std::string write() {
    for (int axis = 0, count = 1 + below(3); axis < count; ++axis)
      sizes_.push_back(1 + below(count == 3 ? 3 : 4));
    microbatches_ = chance(3) ? 2 + below(4) : 1;
    const int stages = chance(3) ? 2 + below(2) : 1;
    // With microbatches, one axis at most cuts the batch, and evenly; the microbatches may be
    // unequal.
    batch_axis_ = chance(4) ? -1 : 0;
    const int64_t batch =
        microbatches_ == 1
            ? size()
            : sizes_[0] * (microbatches_ * (1 + below(2)) + (chance(3) ? microbatches_ - 1 : 0));
    const Shape shape{batch, size(), size()};
    declare(inputs_, "ids", {DType::int64, {batch, shape[1]}}, "randint({}, 0, 2)", true);
    for (const char* name : {"x", "z"})
      declare(inputs_, name, {DType::float64, shape}, "normal({})", true);
    tensors_ = {"x", "z"};
    add_step("X * V");
    for (int steps = 6 + below(5); int(steps_.size()) < steps;)
      chance(10) ? add_experts() : add_step(forms[below(int(forms.size()))]);

    std::vector<std::string> axes;
    for (size_t axis = 0; axis < sizes_.size(); ++axis)
      axes.push_back(text("a{}: {}", axis, sizes_[axis]));
    axes.insert(axes.begin() + below(int(axes.size()) + 1), text("pp: {}", stages));
    return text("seed: {}\nmesh: [{}]\ninputs:\n{}params:\n{}model:\n{}{}place:\n{}{}", below(100),
                join(axes, ", "), inputs_, params_, join(steps_, ""), loss(batch), place_,
                plan(stages));
  }

 private:
  int below(int limit) { return chosen_ < choices_.size() ? choices_[chosen_++] % limit : 0; }
  bool chance(int one_in) { return below(one_in) == one_in - 1; }
  int64_t size() { return Shape{2, 3, 4, 5, 6, 6, 12, 1}[below(8)]; }

  std::string one_of(const std::vector<std::string>& words) {
    return words[below(int(words.size()))];
  }

  void declare(std::string& section, const std::string& name, const TensorType& type,
               const char* form, bool is_input) {
    section += text("  {}: {}\n", name, text(form, type.shape));
    scope_.set(name, graph_.add(node::Input{}, {}, type));
    if (is_input || !chance(4)) place(name, type, is_input && microbatches_ > 1);
  }

  // Its rows are a step of their own, so they can be grouped, and a stage can begin among them.
  void add_experts() {
    const std::string x = one_of(tensors_);
    const TensorType type = scope_.peek(x)->tensor("").type();
    if (type.ndim() < 2 || type.count() > 1000) return;
    const std::string name = text("s{}", steps_.size());
    const int64_t experts = 2 + below(4);
    const int64_t width = type.shape.back();
    declare(params_, "r" + name, {DType::float64, {width, experts}}, "normal({})", false);
    declare(params_, "g" + name, {DType::float64, {experts, width, width}}, "normal({}, std=0.4)",
            false);
    std::vector<std::string> grouped;
    for (size_t axis = 0; axis < sizes_.size(); ++axis) {
      if (!chance(3)) grouped.push_back(text("a{}: grouped", axis));
    }
    place_ += text("  {}_sent: {{{}}}\n", name, join(grouped, ", "));
    // Between its products, the rows meet a plain tensor, or each other.
    const std::string mixed = one_of(
        {"{0}", "{0} / (1.5 + cos({0}))", "{0} @ r{1} @ r{1}.T", "rms_norm({0}, r{1}[:, 0])",
         microbatches_ > 1 ? "{0}" : "{0} - mean({0}, 0) + amax({0} - 9, 0) + roll({0}, 1, 0)"});
    steps_.push_back(
        text("  - {0}_top: topk(softmax({1} @ r{0}, -1), {2})\n  - {0}_sent: dispatch({1}, "
             "{0}_top[1], {3})\n"
             "  - {0}_inner: sigmoid(grouped_linear({0}_sent, g{0}))\n  - {0}: "
             "combine(grouped_linear({4}, g{0}), {0}_top[0])\n",
             name, x, 1 + below(2), experts, text(mixed, name + "_inner", name)));
    if (chance(3)) place(name + "_inner", {DType::float64, {1, width}}, false);
    scope_.set(name, graph_.add(node::Input{}, {}, type));
    tensors_.push_back(name);
  }

  void place(const std::string& name, const TensorType& type, bool is_cut_input) {
    std::vector<std::string> entries;
    for (int axis = 0; axis < int(sizes_.size()); ++axis) {
      const int first = is_cut_input ? 1 : 0;
      const int dim = type.ndim() > first ? first + below(type.ndim() - first) : -1;
      std::string state = dim >= 0 && !chance(3) ? text("shard({})", dim) : "replicate";
      if (chance(10) && is_floating(type.dtype))
        state = one_of({"partial", "partial(avg)", "partial(max)"});
      const bool is_alone = sizes_.size() == 1 && dim >= (microbatches_ > 1 ? 1 : 0);
      if (is_alone && type.shape[dim] % (2 * sizes_[axis]) == 0 && chance(2))
        state = text(chance(2) ? "zigzag({})" : "\"strided({}, 2)\"", dim);
      if (is_cut_input && axis == batch_axis_) state = "shard(0)";
      if (is_cut_input || !chance(4)) entries.push_back(text("a{}: {}", axis, state));
    }
    place_ += text("  {}: {{{}}}\n", name, join(entries, ", "));
  }

  void add_step(const std::string& form) {
    const std::string x = chance(2) ? tensors_.back() : one_of(tensors_);
    const std::string y = one_of(tensors_);
    const Shape shape = scope_.peek(x)->tensor("").shape();
    const int least = microbatches_ > 1 ? 1 : 0;
    if (int(shape.size()) <= least) return;
    const auto dim = [&] { return std::to_string(least + below(int(shape.size()) - least)); };
    const std::string name = text("s{}", steps_.size());
    const TensorType matrix{DType::float64,
                            {form.starts_with("embedding") ? 2 + below(5) : shape.back(), size()}};
    const TensorType vector{DType::float64, {shape.back()}};
    const std::map<char, std::string> words{
        {'X', x},     {'Y', y},          {'D', dim()},
        {'E', dim()}, {'P', "p" + name}, {'V', "v" + name},
        {'I', "ids"}, {'G', "g" + name}, {'R', text("argmax({0}, -1, keepdim=true) % 3", x)}};
    std::string expression;
    for (const char letter : form)
      expression += words.contains(letter) ? words.at(letter) : std::string(1, letter);
    scope_.set("p" + name, graph_.add(node::Input{}, {}, matrix));
    scope_.set("v" + name, graph_.add(node::Input{}, {}, vector));
    const TensorType matrices{DType::float64, {3, matrix.shape[1], shape.back()}};
    scope_.set("g" + name, graph_.add(node::Input{}, {}, matrices));
    const Value value = try_to_evaluate(expression);
    if (!value || value.type().count() == 0 || value.type().count() > 4000 || value.ndim() > 5)
      return;
    if (microbatches_ > 1 && !keeps_rows_apart(form, x, y)) return;
    if (form.find('P') != std::string::npos)
      declare(params_, "p" + name, matrix, "normal({}, std=0.4)", false);
    if (form.find('G') != std::string::npos)
      declare(params_, "g" + name, matrices, "normal({}, std=0.4)", false);
    if (form.find('V') != std::string::npos)
      declare(params_, "v" + name, vector, "normal({}, mean=0.5)", false);
    scope_.set(name, value);
    tensors_.push_back(name);
    steps_.push_back(text("  - {}: {}\n", name, expression));
    if (chance(3)) place(name, value.type(), false);
  }

  bool keeps_rows_apart(const std::string& form, const std::string& x, const std::string& y) {
    const int ndim = scope_.peek(x)->tensor("").ndim();
    const bool uses_two_dims = form.starts_with("attention") || form.starts_with("X @ t");
    return (form.find('Y') == std::string::npos || scope_.peek(y)->tensor("").ndim() == ndim) &&
           (!uses_two_dims || ndim > 3 || (ndim == 3 && form.starts_with("X @ t")));
  }

  Value try_to_evaluate(const std::string& expression) {
    ExprSite site{.kind = ExprSite::Kind::model, .spec = spec_, .graph = graph_, .scope = &scope_};
    try {
      return evaluate(parse_expression(parse_yaml(decode_source("form", expression))), site)
          .tensor("");
    } catch (const InputError&) {
      return {};
    }
  }

  std::string loss(int64_t batch) {
    std::vector<std::string> terms;
    for (const std::string& name : {tensors_.back(), one_of(tensors_), one_of(tensors_)}) {
      const std::string term = text(chance(2) ? "sin({})" : "{}", name);
      terms.push_back(microbatches_ > 1 ? text("mean({}) * len(x) / {}", term, batch)
                                        : text(chance(2) ? "mean({})" : "sum({}) / 9", term));
    }
    return text("  - loss: {}\n", join(terms, " + "));
  }

  std::string some_steps() { return chance(3) ? one_of({"s*", "s1"}) : ""; }

  std::string plan(int stages) {
    std::string out;
    if (stages > 1) {
      const std::string schedule =
          one_of({"gpipe", "1f1b", "zero_bubble", "interleaved", "zero_bubble_v", "dualpipe_v"});
      const int chunks = schedule == "interleaved" || schedule.ends_with("_v") ||
                                 (schedule == "zero_bubble" && chance(2))
                             ? 2
                             : 1;
      std::vector<std::string> starts(tensors_.begin() + 3, tensors_.end());
      while (int(starts.size()) >= stages * chunks)
        starts.erase(starts.begin() + below(int(starts.size())));
      for (std::string& start : starts) {
        if (place_.find(start + "_sent") != std::string::npos)
          start += one_of({"", "_sent", "_inner"});
      }
      out += text("pipeline: {{axis: pp, split: [{}], schedule: {}, chunks: {}}}\n",
                  join(starts, ", "), schedule, chunks);
    }
    if (chance(2)) {
      out += text("sharding: {{axis: {}, level: {}, bucket: {}, keep_gathered: {}}}\n",
                  sizes_.size() > 1 && chance(3) ? "[a1, a0]" : "a0", below(4),
                  one_of({"0", "0", "100", "1MiB"}), one_of({"false", "false", "true", "step"}));
    }
    out += text("hardware: h100\nruntime: {{streams: {}, overlap: [{}], imbalance: {}}}\n",
                1 + below(2), one_of({"", "a0"}), one_of({"1", "1.3"}));
    std::vector<std::string> rules;
    if (params_.find("  ps") != std::string::npos && chance(3))
      rules.emplace_back("ps*: {optimizer: muon(lr=0.02)}");
    if (params_.find("  gs") != std::string::npos && chance(3))
      rules.emplace_back("gs*: {optimizer: muon(lr=0.02)}");
    if (chance(4)) {
      rules.emplace_back(
          "vs*: {state: {m: ones_like(param)}, update: [next(m): m / 2 + grad(param), next(param): "
          "param - m / 9]}");
    }
    return out + text(
                     "train:\n  optimizer: {}\n  params: {{{}}}\n  steps: 2\n  clip_grad_norm: "
                     "{}\n  microbatches: {}\n"
                     "  accumulate: sum\n  recompute: [{}]\n  keep: [{}]\n  gather_again: [{}]\n  "
                     "fused: [{}]\n",
                     one_of({"sgd(lr=0.05, momentum=0.5)", "adamw(lr=0.01)"}), join(rules, ", "),
                     one_of({"0", "0.1"}), microbatches_, some_steps(), some_steps(), some_steps(),
                     some_steps());
  }

  Choices choices_;
  size_t chosen_ = 0;
  Spec spec_;
  Origins origins_;
  Graph graph_;
  Scope scope_;
  std::vector<int> sizes_;
  int microbatches_ = 1;
  int batch_axis_ = 0;
  std::vector<std::string> tensors_;
  std::vector<std::string> steps_;
  std::string inputs_;
  std::string params_;
  std::string place_;
};

rc::Gen<std::string> random_specs() {
  constexpr size_t most_choices = 500;
  // At the nominal size every value is as likely as any other, from the first case on.
  const auto choice = rc::gen::resize(rc::kNominalSize, rc::gen::inRange<uint16_t>(0, 3600));
  return rc::gen::map(rc::gen::container<Choices>(most_choices, choice),
                      [](Choices choices) { return SpecWriter(std::move(choices)).write(); });
}

}  // namespace

std::string random_spec(unsigned seed) { return random_specs()(rc::Random(seed)).value(); }

std::optional<std::string> find_counterexample(
    int count, const std::function<bool(const std::string& yaml)>& holds) {
  std::optional<std::string> smallest;
  std::map<std::string, bool> tried;  // Many smaller lists of choices give the same spec.
  const auto property = [&] {
    const std::string yaml = *random_specs();
    const auto [known, is_new] = tried.try_emplace(yaml, false);
    if (is_new) {
      const std::optional<std::string> before = std::exchange(smallest, yaml);  // If it throws.
      known->second = holds(yaml);
      if (known->second) smallest = before;
    }
    return known->second;
  };
  rc::detail::TestListenerAdapter silent;
  const auto result = rc::detail::checkTestable(
      property, rc::detail::TestMetadata(), rc::detail::TestParams{.maxSuccess = count}, silent);
  if (result.is<rc::detail::SuccessResult>()) return std::nullopt;
  return smallest.value_or("no spec could be drawn");
}

}  // namespace shardcheck::testing
