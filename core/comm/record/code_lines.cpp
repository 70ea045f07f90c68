#include "core/comm/record/code_lines.hpp"

namespace shardcheck {
namespace {

constexpr int64_t most_lines = 1 << 22;

std::vector<Field> two_items(const Field& list, std::string_view form) {
  std::vector<Field> pair = list.items();
  if (pair.size() != 2) throw InputError(text("`{}` must hold {}", list.key, form));
  return pair;
}

}  // namespace

SourceLine read_source(const Field& line) {
  return {line["file"].word_or(""), line["line"] ? line["line"].integer(0, most_lines) : 0,
          line["library"].word_or("")};
}

std::vector<SourceLine> read_callers(const Field& line) {
  std::vector<SourceLine> callers;
  for (const Field& caller : line["callers"].items()) {
    const std::vector<Field> pair = two_items(caller, "[file, line] pairs");
    callers.push_back({pair[0].word(), pair[1].integer(0, most_lines)});
  }
  return callers;
}

Branch read_branch(const Field& line) {
  Branch branch{.test = read_source(line)};
  if (!line["arm"]) return branch;
  const std::vector<Field> arm = two_items(line["arm"], "a first and a last line");
  branch.first_line = arm[0].integer(1, most_lines);
  branch.last_line = arm[1].integer(branch.first_line, most_lines);
  for (const auto& [key, effect] : {std::pair("changes", Branch::Effect::changes_values),
                                    {"leaves", Branch::Effect::leaves_iteration}}) {
    if (!line[key]) continue;
    branch.effect = effect;
    branch.effect_line = line[key].integer(branch.first_line, branch.last_line);
  }
  return branch;
}

}  // namespace shardcheck
