#include "checker/scripts/sweep.hpp"

#include <algorithm>
#include <bit>

#include "core/base/text.hpp"

namespace shardcheck::scripts {
namespace {

using Options = uint32_t;  // A bit for each of a result's settings.

// The options in which two results agree.
Options shared_options(const Result& first, const Result& second) {
  Options shared = 0;
  for (size_t i = 0; i < first.settings.size(); ++i)
    shared |= Options(first.settings[i] == second.settings[i]) << i;
  return shared;
}

// The fewest that no passing result has too. Of as few, those that most failing results have.
Options fewest_options(const Result& failed, const std::vector<Result>& results) {
  std::vector<Options> passing;
  std::vector<Options> failing;
  for (const Result& other : results) {
    if (status_of(other) == Status::pass) passing.push_back(shared_options(failed, other));
    if (status_of(other) == Status::fail) failing.push_back(shared_options(failed, other));
  }
  Options best = shared_options(failed, failed);
  const auto count = [](const std::vector<Options>& all, Options wanted) {
    return std::ranges::count_if(all, [&](Options one) { return (one & wanted) == wanted; });
  };
  const auto cost = [&](Options one) {
    return std::pair(std::popcount(one), -count(failing, one));
  };
  for (Options options = best; options-- > 0;) {
    if (count(passing, options) == 0 && cost(options) <= cost(best)) best = options;
  }
  return best;
}

// A flag that is left out has the value `null`.
std::string shown_value(const std::string& value) { return value == "null" ? "-" : value; }

std::string outcome_of(const Result& result) {
  const Verdict& verdict = result.verdict;
  if (verdict.status == Status::fail) return "FAIL: " + cause_of(verdict.findings.at(0));
  if (!verdict.error) return "pass";
  constexpr size_t most_letters = 70;
  std::string why = split(verdict.error->what(), '\n').at(0);
  if (why.size() > most_letters) why = valid_utf8(why.substr(0, most_letters)) + "...";
  return text("{}: {}", verdict.is_refused ? "refused" : to_string(verdict.status), why);
}

}  // namespace

std::vector<std::string> note_fewest_options(std::vector<Result>& results) {
  std::vector<std::string> notes;
  for (Result& result : results) {
    if (status_of(result) != Status::fail) continue;
    const Options options = fewest_options(result, results);
    std::vector<std::string> words;
    for (size_t i = 0; i < result.settings.size(); ++i) {
      const auto& [flag, value] = result.settings[i];
      if ((options >> i & 1U) == 0) continue;
      words.push_back(value == "null"   ? "no " + flag
                      : value == "true" ? flag
                                        : text("{}={}", flag, value));
    }
    const std::string note = words.empty() ? "no combination passes"
                                           : "no combination passes with " + join(words, " and ");
    result.verdict.notes.push_back(note);
    if (std::ranges::count(notes, note) == 0) notes.push_back(note);
  }
  return notes;
}

std::string sweep_table(const std::vector<Result>& results) {
  std::vector<std::string> lines(results.size() + 1);
  for (size_t column = 0; column < results.at(0).settings.size(); ++column) {
    std::vector<std::string> cells{results[0].settings[column].first};
    for (const Result& result : results)
      cells.push_back(shown_value(result.settings[column].second));
    const size_t width = std::ranges::max_element(cells, {}, &std::string::size)->size();
    for (size_t row = 0; row < lines.size(); ++row)
      lines[row] += text("{:<{}}  ", cells[row], width);
  }
  lines[0] += "result";
  for (size_t row = 1; row < lines.size(); ++row) lines[row] += outcome_of(results[row - 1]);
  return join(lines, "\n") + "\n";
}

}  // namespace shardcheck::scripts
