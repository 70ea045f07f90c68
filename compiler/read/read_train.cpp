#include <algorithm>

#include "compiler/eval/arguments.hpp"
#include "compiler/read/reader.hpp"
#include "compiler/syntax/limits.hpp"
#include "core/base/error.hpp"

namespace shardcheck {
namespace {

double at_least_zero(const Arguments& arguments, const char* name, double otherwise) {
  const double value = arguments.number(name, otherwise);
  if (value < 0) throw InputError(text("`{}` must not be negative", name));
  return value;
}

void read_sgd(const Arguments& arguments, Optimizer& sgd) {
  sgd.momentum = at_least_zero(arguments, "momentum", 0);
  sgd.dampening = arguments.number("dampening", 0);
  sgd.nesterov = arguments.boolean("nesterov", false);
  if (sgd.nesterov && (sgd.momentum == 0 || sgd.dampening != 0)) {
    throw InputError("`nesterov` needs a momentum and no dampening");
  }
}

void read_adam(const Arguments& arguments, Optimizer& adam) {
  const Object::List betas =
      arguments.has("betas") ? arguments["betas"].list("`betas`") : Object::List{0.9, 0.999};
  if (betas.size() != 2) throw InputError("`betas` is a pair of numbers");
  adam.beta1 = betas[0].number("a beta");
  adam.beta2 = betas[1].number("a beta");
  if (adam.beta1 < 0 || adam.beta1 >= 1 || adam.beta2 < 0 || adam.beta2 >= 1) {
    throw InputError("each of `betas` must be at least 0 and below 1");
  }
  adam.eps = at_least_zero(arguments, "eps", 1e-8);
  adam.amsgrad = arguments.boolean("amsgrad", false);
}

void read_muon(const Arguments& arguments, Optimizer& muon) {
  muon.momentum = at_least_zero(arguments, "momentum", 0.95);
  muon.nesterov = arguments.boolean("nesterov", true);
  muon.eps = at_least_zero(arguments, "eps", 1e-7);
  const Object::List coefficients = arguments.has("ns_coefficients")
                                        ? arguments["ns_coefficients"].list("`ns_coefficients`")
                                        : Object::List{3.4445, -4.775, 2.0315};
  if (coefficients.size() != muon.ns_coefficients.size())
    throw InputError("`ns_coefficients` is three numbers");
  for (size_t i = 0; i < coefficients.size(); ++i)
    muon.ns_coefficients.at(i) = coefficients[i].number("a coefficient");
  const int64_t steps = arguments.integer("ns_steps", 5);
  if (steps < 0 || steps >= 100) throw InputError("`ns_steps` must be from 0 to 99");
  muon.ns_steps = int(steps);
  muon.matches_rms_of_adamw =
      arguments.choice("adjust_lr_fn", {"original", "match_rms_adamw"}) != "original";
}

Optimizer read_optimizer(const Yaml& value, const ValueReader& reader) {
  const Expr call = parse_expression(value);
  if (call.kind != Expr::Kind::call && call.kind != Expr::Kind::name) {
    throw InputError(value.location, "an optimizer is written as a call, such as sgd(lr=0.1)");
  }
  Optimizer optimizer;
  optimizer.name = lower_case(call.text);
  optimizer.location = call.location;
  optimizer.kind = Optimizer::Kind(choice_of({.kind = Yaml::Kind::scalar,
                                              .location = call.location,
                                              .text = call.text,
                                              .key = "optimizer"},
                                             {"sgd", "adam", "adamw", "muon"}));
  struct Kind {
    const char* parameters;
    void (*read)(const Arguments&, Optimizer&);
    double weight_decay = 0;
  };
  // `foreach` and `fused` choose among PyTorch's kernels, and change no value.
  constexpr const char* of_adam =
      "lr? betas? eps? weight_decay? amsgrad? maximize? foreach? fused?";
  const Kind kind = std::array{
      Kind{"lr? momentum? dampening? weight_decay? nesterov? maximize? foreach? fused?", read_sgd},
      Kind{of_adam, read_adam}, Kind{of_adam, read_adam, 1e-2},
      Kind{"lr? weight_decay? momentum? nesterov? ns_coefficients? eps? ns_steps? adjust_lr_fn? "
           "maximize?",
           read_muon,
           0.1}}.at(size_t(optimizer.kind));
  const Parameters parameters(kind.parameters);
  at_location(call.location, [&] {
    const Arguments arguments(
        call, parameters, [&](const Expr& argument, bool) { return reader.evaluate(argument); });
    optimizer.lr = at_least_zero(arguments, "lr", 1e-3);
    optimizer.weight_decay = at_least_zero(arguments, "weight_decay", kind.weight_decay);
    optimizer.maximize = arguments.boolean("maximize", false);
    kind.read(arguments, optimizer);
  });
  return optimizer;
}

ParamRule read_param_rule(const Yaml& map, const ValueReader& reader) {
  check_keys(map, {"optimizer", "update", "state"});
  ParamRule rule{{map.key, map.key_location}};
  const Yaml* optimizer = map.find("optimizer");
  if (optimizer && !is_none(*optimizer)) rule.optimizer = read_optimizer(*optimizer, reader);
  if (const Yaml* update = map.find("update")) rule.update = read_steps(*update, reader);
  if (const Yaml* state = map.find("state")) rule.state = read_definitions(*state);
  const bool gives_next =
      std::ranges::count(rule.update, spelled(NameForm::next, "param"), &Step::name) > 0;
  if (!gives_next && (!optimizer || !rule.update.empty() || !rule.state.empty())) {
    throw InputError(
        map.key_location,
        text("`{}` needs an `optimizer`, or an `update` with the step next(param)", map.key));
  }
  return rule;
}

}  // namespace

Train read_train(const Yaml& map, const ValueReader& reader) {
  check_keys(map, {"loss",         "optimizer",    "steps",      "clip_grad_norm", "microbatches",
                   "accumulate",   "reference",    "before",     "after",          "update",
                   "state",        "master_dtype", "grad_dtype", "frozen",         "no_decay",
                   "no_optimizer", "recompute",    "keep",       "gather_again",   "fused",
                   "params"});
  Train train;
  train.loss = {"loss", map.key_location};
  for (const Yaml& value : map.items) {
    const std::string& key = value.key;
    if (key == "loss") train.loss = {word_of(value), value.location};
    if (key == "optimizer" && !is_none(value)) train.optimizer = read_optimizer(value, reader);
    if (key == "steps") train.steps = int(reader.integer(value, 1, limits::training_steps));
    if (key == "clip_grad_norm" && !is_none(value)) {
      train.clip_grad_norm = {reader.number(value), value.key_location};
      if (train.clip_grad_norm->value < 0)
        throw InputError(value.location, "`clip_grad_norm` must not be negative");
      if (train.clip_grad_norm->value == 0) train.clip_grad_norm.reset();
    }
    if (key == "microbatches") {
      train.microbatches = int(reader.integer(value, 1, limits::microbatches));
      train.microbatches_location = value.key_location;
    }
    if (key == "accumulate") train.averages_microbatches = choice_of(value, {"mean", "sum"}) == 0;
    if (key == "reference")
      train.reference_has_microbatches = choice_of(value, {"whole_batch", "microbatches"}) == 1;
    if (key == "before") train.before = read_steps(value, reader);
    if (key == "after") train.after = read_steps(value, reader);
    if (key == "update") train.update = read_steps(value, reader);
    if (key == "state") train.state = read_definitions(value);
    if (key == "params") {
      for (const Yaml& entry : entries_of(value))
        train.params.push_back(read_param_rule(entry, reader));
    }
    if (key == "master_dtype" && !is_none(value)) train.master_dtype = floating_type_of(value);
    if (key == "grad_dtype" && !is_none(value)) train.grad_dtype = floating_type_of(value);
    if (key == "frozen") train.frozen = names_of(value);
    if (key == "no_decay") train.no_decay = names_of(value);
    if (key == "no_optimizer") train.no_optimizer = names_of(value);
    if (key == "recompute") train.recompute = names_of(value);
    if (key == "keep") train.keep = names_of(value);
    if (key == "gather_again") train.gather_again = names_of(value);
    if (key == "fused") train.fused = names_of(value);
  }
  return train;
}

}  // namespace shardcheck
