#include "checker/diagnosis/written_update.hpp"

#include <algorithm>

#include "compiler/expand/plan.hpp"
#include "core/base/text.hpp"

namespace shardcheck {

void explain_written_update(const Spec& spec, Finding& finding) {
  if (!spec.train || !spec.train->optimizer || finding.kind != FindingKind::value) return;
  const std::string& param = finding.tensor.name;
  const bool is_written = std::ranges::any_of(spec.train->update, [&](const Step& step) {
    return step.form == NameForm::next && step.subject == param &&
           step.location == finding.location;
  });
  if (!is_written || !Plan(spec, spec.mesh).is_optimised(param)) return;
  finding.details.push_back(
      text("The reference updated it with `train.optimizer`, which is {}, and not with this step.",
           spec.train->optimizer->name));
  if (finding.fix.empty()) {
    finding.fix = text(
        "Make the step do what {} does. If {} is meant to have a rule of its own, list it in "
        "`train.no_optimizer`.",
        spec.train->optimizer->name, param);
  }
}

}  // namespace shardcheck
