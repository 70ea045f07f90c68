#include "checker/scripts/habits.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "core/base/text.hpp"

namespace shardcheck::scripts {
namespace {

// The words of all of one rank's clues of a kind.
std::vector<std::string> history(const ScriptRun& run, std::string_view what, int rank) {
  std::vector<std::string> words;
  for (const Clue* clue : run.clues_of(what)) {
    if (clue->rank == rank) words.push_back(clue->word);
  }
  return words;
}

bool has_adapter(const ScriptRun& run) { return !run.clues_of("adapter").empty(); }

std::vector<std::string> results_of(const ScriptRun& run, int rank) {
  // An adapter says which ranks split the data. Their experts may still return other values.
  const bool is_only_final = has_adapter(run);
  std::vector<std::string> results;
  for (const Output& output : run.outputs) {
    if (output.rank == rank && !(is_only_final && output.model.empty()))
      results.push_back(output.values);
  }
  for (const Loss& loss : run.losses) {
    if (loss.rank == rank) results.push_back(text("{}", loss.value));
  }
  return results;
}

std::set<std::vector<int>> groups_of(const ScriptRun& run, bool averages) {
  std::set<std::vector<int>> groups;
  for (const Clue* clue : run.clues_of("plan")) {
    if ((clue->number != 0) == averages && clue->ranks.size() > 1) groups.insert(clue->ranks);
  }
  return groups;
}

// How many ranks have the most different parts of one of the reference's tensors.
size_t most_parts(const Layout& layout) {
  std::map<std::string, std::set<std::string>> parts;
  size_t most = 1;
  for (const auto& [_, place] : layout) {
    parts[place.whole].insert(place.positions);
    most = std::max(most, parts[place.whole].size());
  }
  return most;
}

// How many different sets of params the ranks hold, as stages and experts do.
size_t owner_count(const ScriptRun& run, const Layout& layout) {
  std::map<int, std::set<std::string>> names;
  for (const auto& [key, slot] : run.slots) {
    const auto place = layout.find(key);
    names[slot.rank].insert(place == layout.end() ? slot.name : place->second.whole);
  }
  std::set<std::set<std::string>> different;
  for (const auto& [_, own] : names) different.insert(own);
  return std::max<size_t>(different.size(), 1);
}

bool is_data_parallel_by_hand(const ScriptRun& run, const Layout& layout) {
  return run.world() > 1 && !layout.empty() && run.clues_of("plan").empty() &&
         most_parts(layout) == 1 && owner_count(run, layout) == 1;
}

bool read_the_same(const ScriptRun& run, int first, int second) {
  const auto same = [&](std::string_view what) {
    return history(run, what, first) == history(run, what, second);
  };
  // Context parallelism shares its samples and its loss, but its modules return other values.
  if (results_of(run, first) == results_of(run, second)) return same("input");
  // Noise that each rank draws for itself, as in diffusion, does not make the samples differ.
  const std::vector<std::string> samples = history(run, "fetch", first);
  return !samples.empty() && !samples[0].empty() && same("fetch") && !same("use");
}

SourceLine source_of_data(const ScriptRun& run) {
  for (const char* what : {"fetch", "input"}) {
    if (const auto clues = run.clues_of(what); !clues.empty()) return clues[0]->source;
  }
  return {};
}

std::optional<Finding> find_local_batch_norm(const ScriptRun& run) {
  const auto norms = run.clues_of("local-batch-norm");
  const auto differs = [&](const Clue* clue) {
    return clue->word == norms[0]->word &&
           history(run, "input", clue->rank) != history(run, "input", norms[0]->rank);
  };
  if (std::ranges::none_of(norms, differs)) return std::nullopt;
  return Finding{
      .headline = text("the batch norm `{}` takes its statistics from each rank's own samples",
                       norms[0]->word),
      .location = locate(norms[0]->source),
      .details = {"So the model that is trained depends on the number of ranks. The reference does "
                  "likewise, and running statistics are not compared."},
      .fix = "If the batch of one rank is small, use nn.SyncBatchNorm.convert_sync_batchnorm.",
      .cause = "local-batch-norm"};
}

std::optional<Finding> find_same_masks(const ScriptRun& run) {
  std::set<std::vector<int>> groups = groups_of(run, true);
  if (groups.empty() && groups_of(run, false).empty() && run.world() > 1)
    groups = {{0, run.world() - 1}};
  for (const std::vector<int>& ranks : groups) {
    const std::vector<std::string> masks = history(run, "mask", ranks[0]);
    const std::vector<std::string> others = history(run, "mask", ranks[1]);
    if (masks.empty() || others.empty() || masks[0] != others[0] ||
        history(run, "input", ranks[0]) == history(run, "input", ranks[1]))
      continue;
    Finding finding{.headline = text("ranks {} and {} drop the same elements of different samples",
                                     ranks[0], ranks[1]),
                    .location = locate(run.clues_of("mask")[0]->source),
                    .ranks = {ranks[0], ranks[1]},
                    .details = {"Their random generators are in the same state."},
                    .fix = "Once the model is built, seed each data-parallel rank differently.",
                    .cause = "same-dropout-mask"};
    return finding;
  }
  return std::nullopt;
}

std::optional<Finding> find_lost_state(const ScriptRun& run) {
  const Clue* load = nullptr;
  for (const Clue& clue : run.clues) {
    if (load && clue.rank != load->rank) load = nullptr;
    if (clue.what == "load") load = &clue;
    if (clue.what != "update" || !load) continue;
    if (clue.number != 0) {
      load = nullptr;
      continue;
    }
    return Finding{
        .headline = "this checkpoint holds an optimizer's state, and training goes on with none",
        .location = locate(load->source),
        .step = clue.step,
        .details = {text("The optimizer has no state at its next step, at {}:{}.", clue.source.file,
                         clue.source.line)},
        .fix =
            "To resume, load the optimizer too. A distributed checkpoint fills only what is "
            "there already, so take the state to fill from get_state_dict.",
        .cause = "state-not-restored"};
  }
  return std::nullopt;
}

}  // namespace

std::string plan_of(const ScriptRun& run, const Layout& layout) {
  std::vector<std::string> parts;
  size_t covered = 1;
  for (const Clue* clue : run.clues_of("plan")) {
    const std::string part = text("{} over {}", clue->word, clue->ranks.size());
    if (clue->ranks.size() < 2 || std::ranges::count(parts, part) > 0) continue;
    parts.push_back(part);
    covered *= clue->ranks.size();
  }
  const auto add = [&](const char* kind, size_t size) {
    if (size > 1) parts.push_back(text("{} over {}", kind, size));
    covered *= size;
  };
  if (!has_adapter(run)) add("stages or experts", owner_count(run, layout));
  add("tensors cut by hand", most_parts(layout));
  if (covered < size_t(run.world()))
    add(layout.empty() ? "hand-written calls" : "data parallel by hand", run.world() / covered);
  const std::string plan = parts.empty() ? "one rank" : join(parts, " x ");
  return has_adapter(run) ? text("{}, on {}", plan, run.clues_of("adapter")[0]->word) : plan;
}

std::optional<Finding> find_same_data(const ScriptRun& widened, const Layout& layout) {
  std::set<std::vector<int>> groups = groups_of(widened, true);
  if (is_data_parallel_by_hand(widened, layout)) {
    std::vector<int> all(widened.world());
    std::iota(all.begin(), all.end(), 0);
    groups.insert(all);
  }
  for (const std::vector<int>& group : groups) {
    for (const int first : group) {
      std::vector<int> ranks = group;
      std::erase_if(ranks, [&](int rank) {
        return rank < first || (rank > first && !read_the_same(widened, first, rank));
      });
      if (ranks.size() < 2) continue;
      return Finding{
          .kind = FindingKind::data,
          .headline = text("{} train on the same samples in every step", rank_ranges(ranks)),
          .location = locate(source_of_data(widened)),
          .axis = widened.axis_between(ranks[0], ranks[1]),
          .ranks = ranks,
          .details = {"Their gradients are averaged, so all but one of them add nothing."},
          .fix =
              "Give each data-parallel rank its own part of the data: with a DistributedSampler, "
              "by splitting a stream by rank, or by a seed for each rank.",
          .cause = "same-data"};
    }
  }
  return std::nullopt;
}

std::optional<Finding> find_different_data(const ScriptRun& widened) {
  for (const std::vector<int>& ranks : groups_of(widened, false)) {
    const auto inputs = [&](int rank) { return history(widened, "input", rank); };
    const auto other =
        std::ranges::find_if(ranks, [&](int rank) { return inputs(rank) != inputs(ranks[0]); });
    if (other == ranks.end() ||
        history(widened, "replicated", *other) == history(widened, "replicated", ranks[0]))
      continue;
    return Finding{
        .kind = FindingKind::data,
        .headline = text("ranks {} and {} share their layers, and read different samples", ranks[0],
                         *other),
        .location = locate(source_of_data(widened)),
        .axis = widened.axis_between(ranks[0], *other),
        .ranks = {ranks[0], *other},
        .details = {"A tensor-parallel layer takes its input to be the same on all of its ranks."},
        .fix = "Choose samples and seeds by the data-parallel rank, and not by the global one.",
        .cause = "different-data"};
  }
  return std::nullopt;
}

std::vector<Finding> find_usual_choices(const ScriptRun& written) {
  std::vector<Finding> found;
  for (const auto find : {find_local_batch_norm, find_same_masks, find_lost_state}) {
    if (std::optional<Finding> finding = find(written)) found.push_back(std::move(*finding));
  }
  return found;
}

bool is_known_race(const Finding& finding, const ScriptRun& written) {
  const std::string message = finding.message();
  const auto cites_both = [&](const Clue* race) {
    return std::ranges::all_of(race->names, [&](const std::string& file) {
      return message.find(file + ":") != std::string::npos;
    });
  };
  return finding.cause == "unordered-streams" &&
         std::ranges::any_of(written.clues_of("known-race"), cites_both);
}

Finding zero_gradients_warning(const ScriptRun& widened) {
  return {.headline = "every gradient is zero, on one rank too",
          .location = locate(widened.losses.empty() ? SourceLine{} : widened.losses[0].source),
          .details = {"So the model learns nothing, and a wrong reduction would not show."},
          .fix = "Check the loss. A cross entropy over one class, say, is always zero.",
          .cause = "zero-gradients"};
}

bool have_other_masks(const ScriptRun& written, int first, int second) {
  return history(written, "mask", first) != history(written, "mask", second);
}

}  // namespace shardcheck::scripts
