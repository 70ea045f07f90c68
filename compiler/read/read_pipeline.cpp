#include <algorithm>

#include "compiler/read/reader.hpp"
#include "compiler/syntax/limits.hpp"
#include "core/base/error.hpp"

namespace shardcheck {
namespace {

std::vector<int> read_layout(const Yaml& list, int stages, const ValueReader& reader) {
  if (!list.is_list())
    throw InputError(list.location, "`layout` lists the stage of each chunk",
                     "for example: layout: [0, 1, 1, 0]");
  std::vector<int> layout;
  for (const Yaml& stage : list.items) layout.push_back(int(reader.integer(stage, 0, stages - 1)));
  for (int stage = 0; stage < stages; ++stage) {
    if (!contains(layout, stage))
      throw InputError(list.location, text("`layout` gives stage {} no chunk", stage));
  }
  return layout;
}

// A chunk is on the stage whose list names it first.
std::vector<int> layout_of(const WrittenSchedule& written, const Location& location) {
  std::map<int, int> stage_of_chunk;
  for (size_t stage = 0; stage < written.of_stage.size(); ++stage) {
    for (const auto& entry : written.of_stage[stage])
      stage_of_chunk.try_emplace(entry.pass.chunk, stage);
  }
  std::vector<int> layout;
  for (const auto& [chunk, stage] : stage_of_chunk) {
    if (chunk != int(layout.size()))
      throw InputError(location, text("the schedule has passes of chunk {}, but none of chunk {}",
                                      chunk, layout.size()));
    layout.push_back(stage);
  }
  return layout;
}

void read_order(const Yaml& map, int stages, const ValueReader& reader, Pipeline& pipeline) {
  const Yaml* schedule = map.find("schedule");
  if (schedule && (schedule->is_list() || lower_case(schedule->text).ends_with(".csv"))) {
    pipeline.schedule = Schedule::written;
    pipeline.written = read_written_schedule(*schedule);
  } else if (schedule) {
    pipeline.schedule = Schedule(choice_of(*schedule, schedule_names()));
  }
  const Yaml* chunks = map.find("chunks");
  const int asked = chunks ? int(reader.integer(*chunks, 1, limits::chunks)) : 1;
  // One stage runs the model in one piece, so that any pipeline can be tried with `pp: 1`.
  if (stages == 1) return;
  const bool interleaves =
      pipeline.schedule == Schedule::interleaved || pipeline.schedule == Schedule::zero_bubble;
  const int each = is_v_shaped(pipeline.schedule) ? 2 : interleaves ? asked : 1;
  if (int64_t(stages) * each > limits::steps) {
    throw InputError(map.key_location,
                     text("a pipeline has at most {} chunks in all", limits::steps));
  }
  if (pipeline.schedule != Schedule::written) {
    pipeline.layout = usual_layout(pipeline.schedule, stages, each);
  } else if (const auto lists = int(pipeline.written.of_stage.size()); lists == stages) {
    pipeline.layout = layout_of(pipeline.written, schedule->key_location);
  } else {
    throw InputError(schedule->key_location,
                     text("the schedule has {} of passes, but there are {}", counted(lists, "list"),
                          counted(stages, "stage")));
  }
  if (const Yaml* given = map.find("layout"); given && !is_none(*given)) {
    const std::vector<int> usual =
        std::exchange(pipeline.layout, read_layout(*given, stages, reader));
    pipeline.is_layout_given = true;
    if (is_v_shaped(pipeline.schedule) && pipeline.layout != usual) {
      throw InputError(given->location,
                       text("{} lays its chunks out as {}", pipeline.schedule,
                            Shape(usual.begin(), usual.end())),
                       "leave `layout` out, or write the schedule as lists");
    }
  }
  std::vector<int> held(stages);
  for (const int stage : pipeline.layout)
    pipeline.chunks = std::max(pipeline.chunks, ++held[stage]);
}

// Empty unless each of `names` is a `repeat` of the model.
std::vector<SharedRepeat> shared_repeats(const std::vector<Named>& names,
                                         const ValueReader& reader) {
  std::vector<const Step*> steps;
  for (const Step& step : reader.spec().model) {
    const bool repeats = step.expr.kind == Expr::Kind::call && step.expr.text == "repeat" &&
                         step.expr.parts.size() >= 3;
    if (repeats && std::ranges::count(names, step.name, &Named::name) > 0) steps.push_back(&step);
  }
  if (steps.size() != names.size()) return {};
  std::vector<SharedRepeat> repeats;
  int64_t total = 0;
  for (const Step* step : steps) {
    const Expr& count = step->expr.parts[1];
    const int64_t instances = at_location(count.location, [&] {
      return std::clamp<int64_t>(reader.evaluate(count).integer("the count of a repeat"), 0,
                                 limits::steps);
    });
    for (SharedRepeat& earlier : repeats) earlier.instances_after += instances;
    repeats.push_back({*std::ranges::find(names, step->name, &Named::name), total});
    total += instances;
  }
  return repeats;
}

}  // namespace

Pipeline read_pipeline(const Yaml& map, const ValueReader& reader) {
  check_keys(map, {"axis", "split", "schedule", "chunks", "layout"});
  Pipeline pipeline{reader.axis(required(map, "axis"))};
  const Yaml& split = required(map, "split");
  const int stages = reader.spec().mesh.size(pipeline.axis);
  read_order(map, stages, reader, pipeline);
  const std::vector<Named> names = names_of(split);
  if (split.is_scalar()) {
    pipeline.repeats = {{names.front()}};
    return pipeline;
  }
  const size_t needed = pipeline.layout.size() - 1;
  // A list that has a step for each later chunk means those steps, even if all are repeats.
  if (names.size() != needed && names.size() > 1) pipeline.repeats = shared_repeats(names, reader);
  if (!pipeline.repeats.empty()) return pipeline;
  pipeline.starts = names;
  if (stages > 1 && names.size() != needed) {
    throw InputError(split.location,
                     text("`split` must list {}, one to begin each later {}, but lists {}",
                          counted(int64_t(needed), "step"), pipeline.chunks > 1 ? "chunk" : "stage",
                          names.size()));
  }
  return pipeline;
}

}  // namespace shardcheck
