#include "checker/diagnosis/written_update.hpp"

#include <algorithm>
#include <set>

#include "compiler/eval/functions.hpp"
#include "compiler/expand/plan.hpp"
#include "core/base/text.hpp"

namespace shardcheck {

namespace {

void add_called(const Expr& expr, std::set<std::string>& called) {
  if (expr.kind == Expr::Kind::call || expr.kind == Expr::Kind::binary) called.insert(expr.text);
  for (const Expr& part : expr.parts) add_called(part, called);
  // A repeat names its module.
  if (expr.text == "repeat" && !expr.parts.empty()) called.insert(expr.parts[0].text);
}

void add_called(const Steps& steps, const Spec& spec, std::set<std::string>& called) {
  for (const Step& step : steps) {
    std::set<std::string> own;
    add_called(step.expr, own);
    if (step.loop) add_called(step.loop->steps, spec, called);
    for (const std::string& name : own) {
      if (called.insert(name).second && spec.modules.contains(name))
        add_called(spec.modules.at(name).steps, spec, called);
    }
  }
}

// Whether a block multiplies its pieces as matrices, and never gathers or sums them over the ranks.
bool multiplies_pieces_alone(const LocalBlock& block, const Spec& spec) {
  std::set<std::string> called;
  add_called(block.local, spec, called);
  return (called.contains("@") || called.contains("matmul") || called.contains("einsum")) &&
         std::ranges::none_of(
             called, [](const std::string& name) { return traits_of(name, true).is_collective; });
}

}  // namespace

void explain_written_update(const Spec& spec, Finding& finding) {
  if (!spec.train || finding.kind != FindingKind::value) return;
  const Plan plan(spec, spec.mesh);
  const std::string& param = finding.tensor.name;
  const Optimizer* truth = nullptr;
  bool works_on_pieces = false;
  const auto look_in = [&](const Steps& steps, const std::string& subject) {
    const auto step = std::ranges::find(steps, finding.location, &Step::location);
    if (step == steps.end()) return;
    if (step->form == NameForm::next && step->subject == subject && !param.starts_with("next("))
      truth = plan.optimizer_of(param);
    // A step that is held against an optimizer is the first of its list to be compared.
    works_on_pieces = std::any_of(truth ? steps.begin() : step, step + 1, [&](const Step& one) {
      return one.block && multiplies_pieces_alone(*one.block, spec);
    });
  };
  look_in(spec.train->update, param);
  for (const ParamRule& rule : spec.train->params) look_in(rule.update, "param");
  if (truth) {
    finding.details.push_back(
        text("The reference updated it with {}, which is {}, and not with this step.",
             plan.rule_of(param) ? "its `optimizer` in `train.params`" : "`train.optimizer`",
             truth->name));
  }
  if (works_on_pieces && !finding.factor && (!truth || truth->kind == Optimizer::Kind::muon)) {
    finding.details.emplace_back(
        "Each rank multiplies only its own shard, with no call. That suits an elementwise rule "
        "such as Adam's, but Muon "
        "orthogonalises the whole matrix, and its shards orthogonalised alone are another matrix.");
    finding.fix =
        "Gather the whole matrix first, with all_gather, and keep this rank's part of the result, "
        "with split.";
  }
  if (truth && finding.fix.empty()) {
    finding.fix =
        text("Make the step do what {} does. If {} is meant to have a rule of its own, {}.",
             truth->name, param,
             plan.rule_of(param) ? "take that `optimizer` out" : "list it in `train.no_optimizer`");
  }
}

}  // namespace shardcheck
