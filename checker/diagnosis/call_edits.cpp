#include "checker/diagnosis/call_edits.hpp"

#include <algorithm>

#include "core/base/text.hpp"
#include "core/mesh/placement.hpp"

namespace shardcheck {
namespace {

void offer_other_backwards(const WrittenCall& call, std::vector<CallEdit>& edits) {
  for (const std::string& rule : call.backward_rules) {
    if (rule != call.backward) edits.push_back({&call, "backward", {rule}});
  }
}

void offer_other_ops(const WrittenCall& call, std::vector<CallEdit>& edits) {
  for (const Reduction other : {Reduction::sum, Reduction::avg, Reduction::max, Reduction::min}) {
    if (call.op && other != call.op)
      edits.push_back({&call, "op", {std::string(to_string(other))}});
  }
}

// Each other axis in place of the call's, added to them, or dropped from them.
void offer_other_axes(const WrittenCall& call, const Mesh& mesh, std::vector<CallEdit>& edits) {
  std::vector<Axes> others;
  for (const int axis : mesh.long_axes()) {
    Axes toggled = call.axes;
    if (std::erase(toggled, axis) == 0) insert_sorted(toggled, axis);
    others.push_back({axis});
    others.push_back(toggled);
  }
  if (call.axes.size() > 1) others.emplace_back(call.axes.rbegin(), call.axes.rend());
  for (auto other = others.begin(); other != others.end(); ++other) {
    if (other->empty() || *other == call.axes || std::find(others.begin(), other, *other) != other)
      continue;
    std::vector<std::string> names;
    for (const int axis : *other) names.push_back(mesh.name(axis));
    edits.push_back({&call, "axis", names});
  }
}

// The words become strings, so that no name in scope can stand in for one.
Expr argument_of(const CallEdit& edit) {
  Expr list{Expr::Kind::list, edit.call->location};
  for (const std::string& word : edit.words)
    list.parts.push_back({Expr::Kind::string, list.location, word});
  return list.parts.size() == 1 ? list.parts[0] : list;
}

void edit_expression(const CallEdit& edit, Expr& expr) {
  if (expr.kind != Expr::Kind::call || expr.location != edit.call->location) {
    for (Expr& part : expr.parts) edit_expression(edit, part);
    return;
  }
  Expr argument = argument_of(edit);
  const auto given = edit.call->arguments.find(edit.parameter);
  if (given == edit.call->arguments.end()) {
    argument.keyword = edit.parameter;
    expr.parts.push_back(std::move(argument));
    return;
  }
  Expr& replaced = *std::ranges::find(expr.parts, given->second, &Expr::location);
  argument.keyword = replaced.keyword;
  replaced = std::move(argument);
}

// Copies of a spec share their blocks and loops, so each is copied before it is edited.
void edit_steps(const CallEdit& edit, Steps& steps) {
  for (Step& step : steps) {
    edit_expression(edit, step.expr);
    if (step.block) {
      const auto block = std::make_shared<LocalBlock>(*step.block);
      edit_steps(edit, block->local);
      if (block->backward) edit_steps(edit, *block->backward);
      step.block = block;
    }
    if (step.loop) {
      const auto loop = std::make_shared<Loop>(*step.loop);
      edit_expression(edit, loop->times);
      for (Definition& start : loop->carry) edit_expression(edit, start.expr);
      edit_steps(edit, loop->steps);
      step.loop = loop;
    }
  }
}

}  // namespace

std::string CallEdit::rewritten() const {
  return call->text_with(parameter, words.size() == 1 ? words[0] : "[" + join(words, ", ") + "]");
}

void CallEdit::apply_to(Spec& spec) const {
  edit_steps(*this, spec.model);
  for (auto& [name, module] : spec.modules) edit_steps(*this, module.steps);
  if (!spec.train) return;
  for (Steps* steps : {&spec.train->before, &spec.train->after, &spec.train->update})
    edit_steps(*this, *steps);
  for (ParamRule& rule : spec.train->params) edit_steps(*this, rule.update);
}

std::vector<CallEdit> offer_edits(const WrittenCalls& calls, const Mesh& mesh) {
  std::vector<CallEdit> edits;
  for (const WrittenCall& call : calls) offer_other_backwards(call, edits);
  for (const WrittenCall& call : calls) offer_other_ops(call, edits);
  for (const WrittenCall& call : calls) offer_other_axes(call, mesh, edits);
  return edits;
}

}  // namespace shardcheck
