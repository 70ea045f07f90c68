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
                                             {"sgd", "adam", "adamw"}));
  const bool is_sgd = optimizer.kind == Optimizer::Kind::sgd;
  // `foreach` and `fused` choose among PyTorch's kernels, and change no value.
  const Parameters parameters(
      is_sgd ? "lr? momentum? dampening? weight_decay? nesterov? maximize? foreach? fused?"
             : "lr? betas? eps? weight_decay? amsgrad? maximize? foreach? fused?");
  at_location(call.location, [&] {
    const Arguments arguments(
        call, parameters, [&](const Expr& argument, bool) { return reader.evaluate(argument); });
    optimizer.lr = at_least_zero(arguments, "lr", 1e-3);
    optimizer.weight_decay = at_least_zero(arguments, "weight_decay",
                                           optimizer.kind == Optimizer::Kind::adamw ? 1e-2 : 0);
    optimizer.maximize = arguments.boolean("maximize", false);
    is_sgd ? read_sgd(arguments, optimizer) : read_adam(arguments, optimizer);
  });
  return optimizer;
}

}  // namespace

Train read_train(const Yaml& map, const ValueReader& reader) {
  check_keys(map, {"loss",         "optimizer",    "steps",      "clip_grad_norm", "microbatches",
                   "accumulate",   "reference",    "before",     "after",          "update",
                   "state",        "master_dtype", "grad_dtype", "frozen",         "no_decay",
                   "no_optimizer", "recompute",    "keep",       "gather_again",   "fused"});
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
