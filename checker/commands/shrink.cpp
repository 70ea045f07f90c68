#include "checker/commands/shrink.hpp"

#include <algorithm>
#include <charconv>
#include <set>

namespace shardcheck {
namespace {

struct Knob {
  std::string key;
  int64_t value = 0;
};

// Only plain numbers: what is computed from them follows.
std::vector<Knob> knobs_of(const Yaml& document, const Mesh& mesh) {
  std::vector<std::string> keys{"train.steps", "train.microbatches"};
  for (const std::string& axis : mesh.names()) keys.push_back("mesh." + axis);
  if (const Yaml* vars = document.find("vars")) {
    for (const Yaml& var : vars->items) keys.push_back("vars." + var.key);
  }
  std::vector<Knob> knobs;
  for (const std::string& key : keys) {
    const Yaml* found = find_dotted(document, key);
    std::string digits = found ? found->text : "";
    std::erase(digits, '_');
    int64_t value = 0;
    const char* end = digits.data() + digits.size();
    if (std::from_chars(digits.data(), end, value).ptr == end && value > 1)
      knobs.push_back({key, value});
  }
  return knobs;
}

// Sizes must often divide each other, so divisors are tried as well as small numbers.
std::set<int64_t> smaller_values(int64_t value) {
  std::set<int64_t> values;
  for (int64_t small = 1; small <= 8 && small < value; ++small) {
    values.insert(small);
    if (small > 1 && value % small == 0) values.insert(value / small);
  }
  for (int64_t power = 16; power <= value / 2; power *= 2) values.insert(power);
  return values;
}

// A repeat of another length numbers its layers otherwise, so the line stands for the tensor.
bool is_same_finding(const Finding& a, const Finding& b) {
  // A size of 1 often makes some other fault, such as the mean of nothing.
  return a.kind == b.kind && a.is_finite == b.is_finite &&
         a.factor.has_value() == b.factor.has_value() && a.axis == b.axis &&
         a.location == b.location && a.tensor.is_gradient() == b.tensor.is_gradient();
}

Settings with_setting(Settings settings, const std::string& key, int64_t value) {
  std::erase_if(settings, [&](const Setting& setting) { return setting.key == key; });
  settings.push_back(parse_setting(text("{}={}", key, value)));
  return settings;
}

}  // namespace

void shrink(const Yaml& document, const Settings& settings, const CheckOptions& options,
            Result& result) {
  if (result.verdict.findings.empty()) return;
  CheckOptions quick{.simulator = options.simulator,
                     .runs = options.runs,
                     .max_memory = options.max_memory,
                     .tries_fixes = false};
  const auto still_shows = [&](const Settings& tried) {
    const Result smaller = check_document(document, result.spec, tried, quick);
    return !smaller.verdict.findings.empty() &&
           is_same_finding(smaller.verdict.findings[0], result.verdict.findings[0]);
  };
  Settings best = settings;
  std::vector<Knob> knobs = knobs_of(with_settings(document, settings), result.mesh);
  bool has_shrunk = false;
  for (bool improved = true; std::exchange(improved, false);) {
    for (Knob& knob : knobs) {
      for (const int64_t value : smaller_values(knob.value)) {
        if (!still_shows(with_setting(best, knob.key, value))) continue;
        best = with_setting(best, knob.key, value);
        knob.value = value;
        improved = has_shrunk = true;
        break;
      }
    }
  }
  std::vector<std::string> flags;
  for (const Setting& setting : best)
    flags.push_back("--set " + as_shell_word(text("{}={}", setting.key, setting.value)));
  result.verdict.notes.push_back(has_shrunk ? "the smallest case with the same finding is\n  " +
                                                  join(flags, " ")
                                            : "no smaller mesh or `vars` gives the same finding");
}

}  // namespace shardcheck
