#include "checker/search/shortlist.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

#include "core/base/parallel.hpp"

namespace shardcheck {
namespace {

// A rough estimate may be a little high, so a plan is given up only beyond this.
constexpr double most_fullness = 1.03;

// The plans on one mesh.
class MeshSearch {
 public:
  MeshSearch(const Choices& choices, const std::optional<RepeatedLayers>& layers, Settings mesh,
             size_t number)
      : choices_(choices), layers_(layers), mesh_(std::move(mesh)), number_(number) {}

  double least_seconds = HUGE_VAL;
  double best_seconds = HUGE_VAL;  // Of those that may fit.
  std::vector<Candidate> tried;
  std::optional<InputError> first_error;

  /// Finds `least_seconds`, which stays infinite if the spec does not suit the mesh.
  void bound() {
    keeping_error([&] {
      const Spec spec = choices_.spec_with(mesh_);
      const int stages = spec.pipeline ? spec.mesh.size(spec.pipeline->axis) : 1;
      // The steps before and after the layers can each have a chunk to themselves.
      const int64_t most_chunks = layers_ ? layers_->count + 2 : INT64_MAX;
      if (stages > most_chunks) throw InputError("there are more stages than layers");
      for (Settings& settings : choices_.schedules(spec)) {
        const Pipeline pipeline = (settings.empty() ? spec : choices_.spec_with(mesh_ + settings))
                                      .pipeline.value_or(Pipeline{});
        if (int64_t(stages) * pipeline.chunks <= most_chunks)
          schedules_.push_back({std::move(settings), pipeline.schedule, pipeline.chunks});
      }
      stages_ = stages;
      recomputation_ = choices_.recomputation(
          layers_ ? std::optional(spec.model[layers_->step].name) : std::nullopt);
      sharding_ = choices_.sharding(spec);
      microbatches_ = choices_.microbatches(spec);
      std::optional<Outcome> first = outcome_of(0, 0, 0);
      // Not every model can be cut into microbatches.
      if (!first && microbatches_.size() > 1) {
        microbatches_ = {microbatches_.back()};
        first = outcome_of(0, 0, 0);
      }
      if (first) least_seconds = first->least_seconds;
    });
  }

  /// Tries what may be faster than `to_beat`.
  void explore(double to_beat) {
    for (size_t recomputed = 0; recomputed < recomputation_.size(); ++recomputed) {
      const std::optional<Outcome> first = outcome_of(recomputed, 0, 0);
      if (!first || first->least_seconds > std::min(to_beat, best_seconds)) continue;
      for (size_t level = 0; level < sharding_.size() && try_microbatches(recomputed, level);)
        ++level;
    }
  }

 private:
  struct ScheduleOption {
    Settings settings;
    Schedule schedule;
    int chunks;
  };

  // Of the best schedule.
  struct Outcome {
    double least_seconds = HUGE_VAL;
    double seconds = HUGE_VAL;  // Infinite if none fits.
  };

  template <class Work>
  void keeping_error(const Work& work) {
    try {
      work();
    } catch (const InputError& error) {
      if (!first_error) first_error = error;
    } catch (const Unavailable& error) {
      if (!first_error) first_error = InputError(error.what());
    }
  }

  // Makes microbatches larger for as long as that fits and pays. Gives whether the smallest fit.
  bool try_microbatches(size_t recomputed, size_t level) {
    double best = HUGE_VAL;
    for (size_t count = 0; count < microbatches_.size(); ++count) {
      const std::optional<Outcome> outcome = outcome_of(recomputed, level, count);
      if (!outcome) continue;
      if (outcome->seconds >= best) break;
      best = outcome->seconds;
    }
    return best < HUGE_VAL;
  }

  std::optional<Outcome> outcome_of(size_t recomputed, size_t level, size_t count) {
    const Settings& microbatches = microbatches_[count];
    const auto [known, is_new] =
        outcomes_.try_emplace({recomputed, level, microbatches_.size() - count});
    std::optional<Outcome>& outcome = known->second;
    if (is_new) {
      keeping_error([&] {
        outcome = try_schedules(microbatches + sharding_[level] + recomputation_[recomputed]);
      });
    }
    return outcome;
  }

  Outcome try_schedules(const Settings& settings) {
    Spec spec = choices_.spec_with(mesh_ + settings);
    const int microbatches = spec.train ? spec.train->microbatches : 1;
    const Sample sample(std::move(spec), layers_);
    Outcome outcome;
    for (const auto& [own, schedule, chunks] : schedules_) {
      // Megatron-LM interleaves only whole rounds of microbatches.
      if (chunks > 1 && microbatches % stages_ != 0 && schedules_.size() > 1) continue;
      const RoughEstimate rough = sample.estimate(schedule, chunks);
      outcome.least_seconds = std::min(outcome.least_seconds, rough.least_seconds);
      if (rough.fullness <= most_fullness)
        outcome.seconds = std::min(outcome.seconds, rough.seconds);
      if (rough.fullness <= most_fullness || chunks == schedules_.front().chunks)
        tried.push_back({.settings = mesh_ + own + settings, .mesh = number_, .rough = rough});
    }
    best_seconds = std::min(best_seconds, outcome.seconds);
    return outcome;
  }

  const Choices& choices_;
  const std::optional<RepeatedLayers>& layers_;
  Settings mesh_;
  size_t number_;
  int stages_ = 1;
  std::vector<ScheduleOption> schedules_;
  Options recomputation_;
  Options sharding_;
  Options microbatches_;
  std::map<std::array<size_t, 3>, std::optional<Outcome>> outcomes_;
};

// The time of the last of the `wanted` fastest meshes so far.
double time_to_beat(const std::vector<MeshSearch*>& meshes, size_t wanted) {
  std::vector<double> seconds;
  for (const MeshSearch* mesh : meshes) seconds.push_back(mesh->best_seconds);
  std::ranges::sort(seconds);
  return wanted <= seconds.size() ? seconds[wanted - 1] : HUGE_VAL;
}

std::vector<Candidate> best_candidates(std::vector<MeshSearch>& meshes) {
  std::vector<Candidate> all;
  for (MeshSearch& mesh : meshes) std::ranges::move(mesh.tried, std::back_inserter(all));
  if (all.empty()) {
    // The last mesh has all its ranks on the first axis, which is most often the data's.
    const std::optional<InputError>& error = meshes.back().first_error;
    throw error.value_or(InputError("the pipeline has more chunks than the model has layers"));
  }
  const auto fullness = [](const Candidate& one) { return one.rough.fullness; };
  const Candidate nearest = std::ranges::min(all, {}, fullness);
  std::erase_if(all, [&](const Candidate& one) { return fullness(one) > most_fullness; });
  if (all.empty()) return {nearest};
  std::ranges::stable_sort(all, {}, [](const Candidate& one) { return one.rough.seconds; });
  return all;
}

}  // namespace

std::vector<Candidate> shortlist(const Choices& choices, const Options& meshes, size_t wanted,
                                 const std::function<void(double)>& on_progress) {
  const Spec own = choices.spec_with({});
  std::optional<RepeatedLayers> layers = repeated_layers(own);
  if (layers && !can_shorten(own, *layers)) layers.reset();

  std::vector<MeshSearch> searches;
  for (const Settings& mesh : meshes) searches.emplace_back(choices, layers, mesh, searches.size());
  std::atomic<size_t> done = 0;
  const auto note_one_done = [&] { on_progress(double(++done) / double(2 * meshes.size())); };
  parallel_for(int64_t(searches.size()), [&](int64_t number) {
    searches[number].bound();
    note_one_done();
  });

  std::vector<MeshSearch*> promising;
  for (MeshSearch& search : searches) {
    if (search.least_seconds < HUGE_VAL) promising.push_back(&search);
  }
  std::ranges::stable_sort(promising, {}, &MeshSearch::least_seconds);
  // The batches do not depend on the number of threads, so neither does the answer.
  constexpr size_t batch = 8;
  for (size_t first = 0; first < promising.size(); first += batch) {
    const double to_beat = time_to_beat(promising, wanted);
    if (promising[first]->least_seconds > to_beat) break;
    parallel_for(int64_t(std::min(batch, promising.size() - first)), [&](int64_t number) {
      promising[first + number]->explore(to_beat);
      note_one_done();
    });
  }
  return best_candidates(searches);
}

}  // namespace shardcheck
