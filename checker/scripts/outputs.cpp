#include "checker/scripts/outputs.hpp"

#include <algorithm>
#include <utility>

#include "core/tensor/elements.hpp"

namespace shardcheck::scripts {
namespace {

// All that one module has returned in one step of the reference.
struct ExpectedRows {
  std::vector<const Output*> outputs;
  std::vector<double> sorted;
  double typical = 0;

  void load(const ScriptRun& reference) {
    if (!sorted.empty()) return;
    for (const Output* output : outputs)
      std::ranges::copy(values_of<double>(reference.load(output->values)),
                        std::back_inserter(sorted));
    std::ranges::sort(sorted);
    // A row of a mask's -1e9 must not cover for the others, so the median sets the bound.
    std::vector<double> sizes;
    for (const double one : sorted) sizes.push_back(std::fabs(one));
    std::ranges::sort(sizes);
    const auto first = std::ranges::upper_bound(sizes, 0.0);
    typical = first == sizes.end() ? 0 : *(first + (sizes.end() - first) / 2);
  }

  Margin margin(double row) const {
    const auto above = std::ranges::lower_bound(sorted, row);
    double error = above == sorted.end() ? HUGE_VAL : *above - row;
    if (above != sorted.begin()) error = std::min(error, row - *(above - 1));
    return {error, widened_share * (std::fabs(row) + typical)};
  }
};

bool has_same_rows(const Shape& first, const Shape& second) {
  return first.size() == second.size() &&
         std::equal(first.begin() + 1, first.end(), second.begin() + 1);
}

// Sequences may be padded to other lengths, but their elements are as wide.
bool has_same_width(const Shape& first, const Shape& second) {
  return first.size() == 3 ? second.size() == 3 && first[2] == second[2]
                           : has_same_rows(first, second);
}

}  // namespace

int stream_count(const ScriptRun& reference, int step) {
  const auto clues = reference.clues_of("streams", step);
  return clues.empty() ? 1 : int(clues[0]->number);
}

void compare_outputs(const ScriptRun& mesh, const ScriptRun& reference, Agreement& agreement) {
  std::map<std::pair<int, std::string>, ExpectedRows> expected;
  for (const Output& output : reference.outputs)
    expected[{output.step, output.name}].outputs.push_back(&output);
  // A stage's or an expert's name may stand for another module of the reference.
  const bool keeps_names = std::ranges::all_of(
      reference.layout, [](const auto& one) { return one.first.second == one.second.whole; });
  std::map<int, double> streams;
  for (const Clue* clue : reference.clues_of("streams")) streams[clue->step] = clue->number;
  std::map<std::tuple<int, int, std::string>, size_t> calls;
  for (const Output& output : mesh.outputs) ++calls[{output.rank, output.step, output.name}];
  const Output* before = nullptr;
  for (const Output& output : mesh.outputs) {
    const Output* previous = std::exchange(before, &output);
    const auto found = expected.find({output.step, output.name});
    if (found == expected.end()) continue;
    const std::vector<const Output*>& theirs = found->second.outputs;
    const bool is_model = !output.model.empty();
    if (output.model != theirs[0]->model || (!is_model && !keeps_names) ||
        !has_same_width(output.shape, theirs[0]->shape))
      continue;
    const bool follows_batch = streams[output.step] <= 1 || theirs[0]->shape[0] > output.shape[0] ||
                               theirs.size() > calls[{output.rank, output.step, output.name}];
    if (!follows_batch) continue;
    const bool is_unpadded = std::ranges::all_of(
        theirs, [&](const Output* one) { return has_same_rows(output.shape, one->shape); });
    found->second.load(reference);
    const std::vector<double> rows = values_of<double>(mesh.load(output.values));
    Margin worst;
    size_t missing = 0;
    for (const double row : rows) {
      const Margin margin = found->second.margin(row);
      missing += size_t(!holds(margin));
      if (margin.is_closer_to_failing(worst) || worst.bound == 0) worst = margin;
    }
    const bool decides = is_model && is_unpadded;
    if (decides) {
      agreement.values.note({output.name}, worst);
      if (agreement.types.emplace(TensorId{output.name}, TensorType{.shape = theirs[0]->shape})
              .second)
        ++agreement.counts["output"];
    }
    // Padding may differ rightly, but a fault changes nearly every row.
    if (missing == 0 || (!is_unpadded && missing < rows.size())) continue;
    std::optional<OutputDifference>& first =
        decides ? agreement.model_output : agreement.inner_output;
    if (!first || output.step < first->output->step)
      first = {&output, previous && previous->rank == output.rank ? previous : nullptr, worst};
  }
}

}  // namespace shardcheck::scripts
