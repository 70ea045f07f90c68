#include "checker/diagnosis/fixes.hpp"

#include <algorithm>

#include "checker/diagnosis/call_edits.hpp"
#include "core/base/error.hpp"

namespace shardcheck {
namespace {

// A rewriting of the spec, and what to tell the user if the rewritten one passes.
struct Candidate {
  std::function<void(Spec&)> change;
  std::string fix;
};

std::vector<Candidate> setting_changes(const Spec& spec) {
  std::vector<Candidate> candidates;
  if (spec.runtime.sync_batch_norm == false) {
    candidates.push_back({[](Spec& changed) { changed.runtime.sync_batch_norm = true; },
                          "Each rank normalises with the statistics of its own rows. Synchronise "
                          "batch norm: `runtime.sync_batch_norm: true` passes."});
  }
  if (!spec.train || spec.train->microbatches == 1) return candidates;
  const bool averages = spec.train->averages_microbatches;
  candidates.push_back(
      {[averages](Spec& changed) { changed.train.value().averages_microbatches = !averages; },
       averages ? "The loss is a share of the whole batch's already, so add the microbatches up, "
                  "and do not divide again: `accumulate: sum` passes."
                : "Each microbatch's loss is a mean, so divide by their number: `accumulate: mean` "
                  "passes."});
  candidates.push_back(
      {[](Spec& changed) { changed.train.value().microbatches = 1; },
       "With one microbatch it passes, so something is added once for each, or averaged within a "
       "microbatch. "
       "Count over the whole batch in "
       "`train.before`, divide each microbatch's sum by that, and use `accumulate: sum`."});
  return candidates;
}

// A call on the finding's own line, or just above its claims, is the likeliest.
WrittenCalls nearest_first(WrittenCalls calls, const Finding& cause) {
  std::ranges::stable_sort(calls, {}, [&](const WrittenCall& call) {
    const bool is_near = cause.location && call.location.file == cause.location.file;
    return is_near ? std::max(call.location.offset, cause.location.offset) -
                         std::min(call.location.offset, cause.location.offset)
                   : SIZE_MAX;
  });
  return calls;
}

std::vector<Candidate> call_changes(const WrittenCalls& calls, const Mesh& mesh) {
  std::vector<Candidate> candidates;
  for (const CallEdit& edit : offer_edits(calls, mesh)) {
    candidates.push_back({[edit](Spec& changed) { edit.apply_to(changed); },
                          text("In `{}` ({}), write {}. With that change the check passes.",
                               edit.call->step, edit.call->location, edit.rewritten())});
  }
  return candidates;
}

template <class AnySpec, class Visit>
void for_each_block(AnySpec& spec, const Visit& visit) {
  const auto within = [&](auto& steps) {
    for (auto& step : steps) {
      if (step.block) visit(step);
    }
  };
  within(spec.model);
  for (auto& module : spec.modules) within(module.second.steps);
  if (!spec.train) return;
  for (auto* steps : {&spec.train->before, &spec.train->after, &spec.train->update}) within(*steps);
  for (auto& rule : spec.train->params) within(rule.update);
}

Candidate wrapping(const LocalBlock* block, size_t index, const std::string& function,
                   const std::string& arguments) {
  const Step& step = block->local[index];
  Expr call =
      parse_expression(parse_yaml(decode_source("a fix", text("{}(x, {})", function, arguments))));
  call.parts[0] = step.expr;
  const auto changed = std::make_shared<LocalBlock>(*block);
  changed->local[index].expr = std::move(call);
  return {
      [block, changed](Spec& spec) {
        for_each_block(spec, [&](Step& one) {
          if (one.block.get() == block) one.block = changed;
        });
      },
      text("In `{}` ({}), wrap the expression in {}(..., {}). With that change the check passes.",
           step.name, step.location, function, arguments)};
}

// A reduction that the code lacks, forward or backward, after any one step.
std::vector<Candidate> added_calls(const Spec& spec, const Finding& cause) {
  std::vector<Candidate> candidates;
  if (cause.kind == FindingKind::hang || cause.kind == FindingKind::mismatch || cause.factor)
    return candidates;
  for_each_block(spec, [&](const Step& step) {
    for (size_t index = step.block->local.size(); index-- > 0;) {
      const Step& inner = step.block->local[index];
      for (const int axis : inner.block || inner.loop ? Axes{} : spec.mesh.long_axes()) {
        const auto add = [&](const char* function, const char* rest) {
          candidates.push_back(
              wrapping(step.block.get(), index, function, spec.mesh.name(axis) + rest));
        };
        if (cause.tensor.is_gradient()) {
          add("identity", ", backward=all_reduce");
          continue;
        }
        for (const char* rest : {", backward=identity", ", backward=all_reduce",
                                 ", op=avg, backward=all_reduce", ", op=max"})
          add("all_reduce", rest);
      }
    }
  });
  return candidates;
}

}  // namespace

size_t affordable_tries(const MeshProgram& mesh, int training_steps) {
  // In units of one element's work. Instructions cost most when they are compiled.
  constexpr double budget = 3e8;
  constexpr size_t least = 4;
  double cost = 1;
  for (const Program& program : mesh.distinct) {
    double of_rank = 0;
    for (const Issue& issue : program.schedule) {
      const int result = program.instructions[issue.instruction].result;
      of_rank += 200 + (result == no_register ? 0 : double(program.registers[result].type.count()));
    }
    cost += 3000 * double(program.instructions.size()) +
            of_rank * double(program.ranks.size()) * training_steps;
  }
  return least + size_t(budget / cost);
}

void try_fixes(const Spec& spec, const WrittenCalls& calls, size_t most_tries,
               const std::function<bool(const Spec&)>& passes, Finding& cause) {
  const WrittenCalls suspects = nearest_first(calls, cause);
  std::vector<Candidate> candidates = call_changes(suspects, spec.mesh);
  std::ranges::move(added_calls(spec, cause), std::back_inserter(candidates));
  // One microbatch hides every fault of accumulation, so it is only the last resort.
  std::ranges::move(setting_changes(spec), std::back_inserter(candidates));
  candidates.resize(std::min(candidates.size(), most_tries));
  for (const Candidate& candidate : candidates) {
    Spec changed = spec;
    candidate.change(changed);
    if (!passes(changed)) continue;
    cause.fix = candidate.fix;
    return;
  }
}

}  // namespace shardcheck
