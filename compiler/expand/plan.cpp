#include "compiler/expand/plan.hpp"

#include <algorithm>

#include "core/base/error.hpp"

namespace shardcheck {
namespace {

bool any_matches(const std::vector<Named>& patterns, const std::string& name) {
  return std::ranges::any_of(patterns,
                             [&](const Named& pattern) { return matches(pattern.name, name); });
}

InputError matched_twice(const std::string& param, const Named& first, const Named& second) {
  return {second.location,
          text("`{}` is matched by both `{}` and `{}`", param, first.name, second.name)};
}

// What a pattern names, if it names something of the wrong kind. Otherwise its likely spelling.
std::string hint_for_unmatched(const std::string& pattern, const std::vector<std::string>& wanted,
                               const ModelNames& met) {
  const auto first_match = [](const std::string& of, const std::vector<std::string>& names) {
    const auto found =
        std::ranges::find_if(names, [&](const std::string& name) { return matches(of, name); });
    return found == names.end() ? "" : *found;
  };
  for (const auto& [names, kind] :
       {std::pair(&met.params, "param"), {&met.steps, "step"}, {&met.tensors, "tensor"}}) {
    const std::string name = first_match(pattern, *names);
    if (name.empty()) continue;
    std::string hint = name == pattern ? text("it names a {}", kind)
                                       : text("it names {}s, such as `{}`", kind, name);
    if (names == &wanted) return hint;
    for (const std::string& near : {pattern + ".**", pattern.substr(0, pattern.rfind('.'))}) {
      if (!first_match(near, wanted).empty()) return text("{}; did you mean `{}`?", hint, near);
    }
    return hint;
  }
  return suggestion(pattern, wanted);
}

}  // namespace

int chunk_holding(int64_t index, int64_t count, int chunks) {
  const int64_t larger = count % chunks;
  // The larger shares are in the middle; the first has one only if all but the last do.
  const int64_t first_larger = (chunks - larger) / 2;
  const int64_t small = count / chunks;
  if (index >= count) return chunks - 1;
  if (index < first_larger * small) return int(index / small);
  index -= first_larger * small;
  if (index < larger * (small + 1)) return int(first_larger + index / (small + 1));
  return int(first_larger + larger + (index - larger * (small + 1)) / small);
}

Plan::Plan(const Spec& spec, Mesh mesh)
    : mesh_(std::move(mesh)),
      place_(spec.place),
      sharding_(spec.sharding),
      pipeline_(spec.pipeline) {
  if (!spec.train) return;
  optimizer_ = spec.train->optimizer;
  param_rules_ = spec.train->params;
  frozen_ = spec.train->frozen;
  no_decay_ = spec.train->no_decay;
  no_optimizer_ = spec.train->no_optimizer;
  recompute_ = spec.train->recompute;
  keep_ = spec.train->keep;
  gather_again_ = spec.train->gather_again;
  fused_ = spec.train->fused;
}

std::optional<PlacementRequest> Plan::request(const std::string& name, int ndim) const {
  return request_for(place_, {name}, ndim, mesh_);
}

Placement Plan::data_placement(const std::string& name, const Shape& shape) const {
  const Placement replicated = Placement::replicated(int(shape.size()));
  const std::optional<PlacementRequest> asked = request(name, int(shape.size()));
  return asked ? asked->over(replicated, shape, mesh_) : replicated;
}

ShardingRule Plan::sharding_rule(const std::string& param) const {
  ShardingRule rule = sharding_.general;
  const Named* ruled_by = nullptr;
  for (const auto& [pattern, own] : sharding_.by_pattern) {
    if (!matches(pattern.name, param)) continue;
    if (ruled_by) throw matched_twice(param, *ruled_by, pattern);
    ruled_by = &pattern;
    rule = own;
  }
  return rule;
}

ParamLayout Plan::param_layout(const std::string& name, const Shape& shape) const {
  const ShardingRule rule = sharding_rule(name);
  const Placement in_use = data_placement(name, shape);
  ParamLayout layout{.stored = in_use, .in_use = in_use, .in_update = in_use.shards()};
  for (const int axis : rule.level > 0 && !shape.empty() ? rule.axes : Axes{}) {
    if (mesh_.size(axis) == 1 || !in_use.is_replicated_on(axis)) continue;
    layout.in_update.cuts[0].push_back({axis});
    layout.sharding_level = rule.level;
  }
  if (layout.sharding_level < 3) return layout;
  layout.stored.cuts = layout.in_update.cuts;
  layout.keep_gathered = rule.keep_gathered;
  return layout;
}

bool Plan::is_frozen(const std::string& param) const { return any_matches(frozen_, param); }
bool Plan::decays(const std::string& param) const { return !any_matches(no_decay_, param); }

const ParamRule* Plan::rule_of(const std::string& param) const {
  const ParamRule* found = nullptr;
  for (const ParamRule& rule : param_rules_) {
    if (!matches(rule.pattern.name, param)) continue;
    if (found) throw matched_twice(param, found->pattern, rule.pattern);
    found = &rule;
  }
  return found;
}

const Optimizer* Plan::optimizer_of(const std::string& param) const {
  const ParamRule* rule = rule_of(param);
  const std::optional<Optimizer>& own = rule ? rule->optimizer : optimizer_;
  return own && !any_matches(no_optimizer_, param) ? &*own : nullptr;
}

bool Plan::is_recomputed(const std::string& step) const { return any_matches(recompute_, step); }
bool Plan::is_kept(const std::string& step) const { return any_matches(keep_, step); }
bool Plan::gathers_again(const std::string& step) const { return any_matches(gather_again_, step); }

bool Plan::is_fused(std::string step) const {
  while (!any_matches(fused_, step)) {
    const size_t dot = step.rfind('.');
    if (dot == std::string::npos) return false;
    step.resize(dot);
  }
  return true;
}

std::optional<int> Plan::stage_axis() const {
  return pipeline_ ? std::optional(pipeline_->axis) : std::nullopt;
}

std::optional<int> Plan::chunk_started_by(const std::string& step, int chunks_started) const {
  if (!pipeline_) return std::nullopt;
  const std::vector<Named>& starts = pipeline_->starts;
  const auto start = std::ranges::find(starts, step, &Named::name);
  if (start == starts.end()) return std::nullopt;
  const auto earlier = int(start - starts.begin());
  if (earlier > chunks_started) {
    const Named& skipped = starts[earlier - 1];
    throw InputError(
        skipped.location,
        text("`{}` must be a step of the model that comes before `{}`", skipped.name, step));
  }
  return earlier + 1;
}

std::optional<int> Plan::chunk_of_instance(const std::string& repeat, int64_t index,
                                           int64_t count) const {
  const SharedRepeat* shared = pipeline_ ? pipeline_->shared(repeat) : nullptr;
  if (!shared) return std::nullopt;
  return chunk_holding(shared->instances_before + index,
                       shared->instances_before + count + shared->instances_after,
                       int(pipeline_->layout.size()));
}

void Plan::check_all_matched(const ModelNames& met) const {
  const auto refusal = [&](const Named& pattern, const std::vector<std::string>& names,
                           const char* what) {
    return InputError(pattern.location, text("`{}` matches no {}", pattern.name, what),
                      hint_for_unmatched(pattern.name, names, met));
  };
  const auto require = [&](const Named& pattern, const std::vector<std::string>& names,
                           const char* what) {
    const auto is_match = [&](const std::string& name) { return matches(pattern.name, name); };
    if (std::ranges::none_of(names, is_match)) throw refusal(pattern, names, what);
  };
  for (const PlacementRule& rule : place_)
    require({rule.pattern, rule.location}, met.tensors,
            "tensor among the inputs, params and steps");
  for (const auto& [pattern, rule] : sharding_.by_pattern) require(pattern, met.params, "param");
  if (pipeline_ && met.chunks_started < int(pipeline_->starts.size()))
    throw refusal(pipeline_->starts[met.chunks_started], met.steps, "step of the model");
  if (pipeline_ && !pipeline_->repeats.empty() && !met.has_split_repeat)
    throw refusal(pipeline_->repeats[0], met.steps,
                  "`repeat` of the model; to cut at a step, write a list");
  for (const ParamRule& rule : param_rules_) require(rule.pattern, met.params, "param");
  for (const Named& pattern : frozen_) require(pattern, met.params, "param");
  for (const Named& pattern : no_decay_) require(pattern, met.params, "param");
  for (const Named& pattern : no_optimizer_) require(pattern, met.params, "param");
  for (const auto* patterns : {&recompute_, &keep_, &gather_again_, &fused_}) {
    for (const Named& pattern : *patterns) require(pattern, met.steps, "step of the model");
  }
}

}  // namespace shardcheck
