#include "checker/search/choices.hpp"

#include <algorithm>
#include <set>

#include "compiler/expand/data_builder.hpp"
#include "compiler/expand/plan.hpp"
#include "compiler/read/read_spec.hpp"

namespace shardcheck {
namespace {

using Assignments = std::vector<std::string>;

constexpr size_t most_meshes = 20'000;
constexpr int64_t most_microbatches = 2048;

std::vector<int64_t> divisors_of(int64_t number, int64_t most) {
  std::vector<int64_t> divisors;
  for (int64_t divisor = 1; divisor <= std::min(number, most); ++divisor) {
    if (number % divisor == 0) divisors.push_back(divisor);
  }
  return divisors;
}

void add_meshes(std::span<const std::string> axes, int64_t ranks, const Assignments& so_far,
                std::vector<Assignments>& meshes) {
  if (meshes.size() > most_meshes) {
    throw InputError(text("there are over {} meshes to try", most_meshes),
                     "pin the size of some axes, as with --set mesh.tp=8");
  }
  if (axes.empty()) {
    if (ranks == 1) meshes.push_back(so_far);
    return;
  }
  for (const int64_t size : axes.size() == 1 ? std::vector{ranks} : divisors_of(ranks, ranks)) {
    Assignments longer = so_far;
    longer.push_back(text("mesh.{}={}", axes[0], size));
    add_meshes(axes.subspan(1), ranks / size, longer, meshes);
  }
}

// Those of each rank's piece of the batch, if all pieces are alike. Otherwise it cannot be cut.
int64_t rows_to_cut(const Spec& spec) {
  Origins origins;
  const DataBuilder data(spec, origins, false);
  if (data.sources().empty() || data.sources()[0].type.ndim() == 0) return 1;
  const DataSource& input = data.sources()[0];
  const Cuts cuts = Plan(spec, spec.mesh).data_placement(input.name, input.type.shape).cuts[0];
  const int64_t batch = input.type.shape[0];
  return divides_evenly(batch, cuts, spec.mesh) ? piece_length(batch, cuts, spec.mesh, 0) : 1;
}

// Nothing if `expect` has only keys that any plan can be held to.
std::optional<Setting> expect_for_any_plan(const Yaml& document) {
  const Yaml* expect = document.find("expect");
  if (!expect) return std::nullopt;
  Yaml budgets = *expect;
  const size_t dropped = std::erase_if(
      budgets.items, [](const Yaml& entry) { return !entry.key.starts_with("max_"); });
  return dropped > 0 ? std::optional(Setting{"expect", budgets}) : std::nullopt;
}

}  // namespace

Settings operator+(Settings first, const Settings& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Choices::Choices(const Yaml& document, Settings pinned)
    : document_(document), pinned_(std::move(pinned)), common_(pinned_) {
  const Yaml settled = with_settings(document, pinned_);
  if (std::optional<Setting> expect = expect_for_any_plan(settled)) common_.push_back(*expect);
  own_ = spec_with({});
  if (!own_.hardware) {
    throw InputError(settled.location, "a search needs `hardware`, to tell which plan is fastest",
                     "add a line such as `hardware: h100`, or pass --set hardware=h100");
  }
}

Spec Choices::spec_with(const Settings& settings) const {
  return read_spec(with_settings(document_, common_ + settings));
}

bool Choices::is_pinned(std::string_view key) const {
  return std::ranges::count(pinned_, key, &Setting::key) > 0;
}

Options Choices::unpinned(const std::vector<Assignments>& assignments) const {
  Options options;
  std::set<Assignments> seen;
  for (Assignments option : assignments) {
    std::erase_if(option, [&](const std::string& assignment) {
      return is_pinned(std::string_view(assignment).substr(0, assignment.find('=')));
    });
    if (!seen.insert(option).second) continue;
    Settings& settings = options.emplace_back();
    for (const std::string& assignment : option) settings.push_back(parse_setting(assignment));
  }
  return options;
}

Options Choices::meshes(int ranks) const {
  const Mesh& mesh = own_.mesh;
  std::vector<std::string> free_axes;
  Axes pinned_axes;
  for (int axis = 0; axis < mesh.axis_count(); ++axis) {
    is_pinned("mesh." + mesh.name(axis)) ? pinned_axes.push_back(axis)
                                         : free_axes.push_back(mesh.name(axis));
  }
  const int pinned_ranks = mesh.group_size(pinned_axes);
  std::vector<Assignments> meshes;
  if (ranks % pinned_ranks == 0) add_meshes(free_axes, ranks / pinned_ranks, {}, meshes);
  if (!meshes.empty()) return unpinned(meshes);
  if (mesh.axis_count() == 0) {
    throw InputError(document_.location, "the spec has no `mesh` whose sizes could be tried",
                     "name its axes, as in `mesh: [dp: 1, tp: 1]`, and `place` tensors on them");
  }
  throw InputError(text("no mesh has {} ranks, as --set gives {} {}", ranks,
                        mesh.label(pinned_axes), counted(pinned_ranks, "rank")));
}

Options Choices::recomputation(const std::optional<std::string>& repeat) const {
  if (!own_.train || is_pinned("train.recompute")) return {{}};
  std::vector<Assignments> options{{"train.recompute=[]"}};
  std::vector<std::string> own;
  for (const Named& pattern : own_.train->recompute)
    own.push_back(pattern.name.starts_with('*') ? text("\"{}\"", pattern.name) : pattern.name);
  options.push_back({text("train.recompute=[{}]", join(own, ", "))});
  if (repeat) options.push_back({text("train.recompute=[{}.*]", *repeat)});
  if (repeat && !own_.train->keep.empty()) options.back().emplace_back("train.keep=[]");
  return unpinned(options);
}

Options Choices::sharding(const Spec& on_mesh) const {
  const ShardingRule& own = on_mesh.sharding.general;
  if (on_mesh.mesh.group_size(own.axes) == 1) return {{}};
  std::vector<Assignments> options;
  for (const auto& [level, keep] :
       {std::pair<int, std::string>(3, "false"), {2, ""}, {3, "step"}, {1, ""}, {0, ""}}) {
    if (is_pinned("sharding.level") && level != own.level) continue;
    options.push_back({text("sharding.level={}", level)});
    if (!keep.empty()) options.back().push_back("sharding.keep_gathered=" + keep);
  }
  return unpinned(options);
}

Options Choices::microbatches(const Spec& on_mesh) const {
  if (!on_mesh.train) return {{}};
  std::vector<Assignments> options;
  for (const int64_t count :
       divisors_of(std::max<int64_t>(rows_to_cut(on_mesh), 1), most_microbatches))
    options.insert(options.begin(), {text("train.microbatches={}", count)});
  return unpinned(options);
}

Options Choices::schedules(const Spec& on_mesh) const {
  constexpr int most_chunks = 8;
  // A list of steps to split at, or a layout, suits only the spec's own chunks.
  if (!on_mesh.pipeline || on_mesh.pipeline->repeats.empty() || on_mesh.pipeline->is_layout_given ||
      on_mesh.mesh.size(on_mesh.pipeline->axis) == 1)
    return {{}};
  std::vector<Assignments> options{{"pipeline.schedule=1f1b"}};
  for (int chunks = 2; chunks <= most_chunks; ++chunks)
    options.push_back({"pipeline.schedule=interleaved", text("pipeline.chunks={}", chunks)});
  // The user's own framework may well lack the others that split the backward pass.
  if (const Schedule own = on_mesh.pipeline->schedule;
      own == Schedule::zero_bubble || is_v_shaped(own))
    options.push_back({text("pipeline.schedule={}", own)});
  return unpinned(options);
}

}  // namespace shardcheck
