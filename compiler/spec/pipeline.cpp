#include "compiler/spec/pipeline.hpp"

#include "core/base/text.hpp"

namespace shardcheck {

const std::vector<std::string>& schedule_names() {
  static const std::vector<std::string> names{"gpipe",       "1f1b",          "interleaved",
                                              "zero_bubble", "zero_bubble_v", "dualpipe_v"};
  return names;
}

std::string_view to_string(Schedule schedule) {
  if (schedule == Schedule::written) return "written";
  return schedule_names().at(size_t(schedule));
}

std::vector<int> usual_layout(Schedule schedule, int stages, int chunks_per_stage) {
  std::vector<int> layout;
  for (int round = 0; round < chunks_per_stage; ++round) {
    const bool goes_up = is_v_shaped(schedule) && round % 2 == 1;
    for (int stage = 0; stage < stages; ++stage)
      layout.push_back(goes_up ? stages - 1 - stage : stage);
  }
  return layout;
}

std::string to_string(const Pass& pass) {
  return text("{}{}{}", pass.chunk, pass_letters[size_t(pass.kind)], pass.microbatch);
}

}  // namespace shardcheck
