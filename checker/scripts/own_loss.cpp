#include "checker/scripts/own_loss.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "checker/scripts/causes.hpp"
#include "core/base/text.hpp"
#include "core/tensor/elements.hpp"

namespace shardcheck::scripts {
namespace {

// The curve of the loss and its rounding each come to about a tenth of this.
constexpr double most_turn = 1e-3;

double mean_loss(const ScriptRun& run) {
  const std::map<int, double> losses = run.losses_in(0);
  double sum = 0;
  for (const auto& [_, loss] : losses) sum += loss;
  return sum / double(losses.size());
}

std::map<std::pair<int, std::string>, const Piece*> first_pieces(const ScriptRun& run, Role role) {
  std::map<std::pair<int, std::string>, const Piece*> all;
  for (const Piece& piece : run.pieces) {
    if (piece.step == 0 && piece.role == role && piece.state.empty())
      all[{piece.rank, piece.name}] = &piece;
  }
  return all;
}

// The sum over all params of the gradient times the move. Replicas have moved alike, and count
// once.
double predicted_change(const ScriptRun& mesh, const ScriptRun& nudged, Role role) {
  const auto starts = first_pieces(mesh, Role::initial);
  const auto ends = first_pieces(nudged, Role::initial);
  const auto gradients = first_pieces(mesh, role);
  std::set<std::string> counted;
  double change = 0;
  for (const auto& [key, _] : gradients) {
    const Slot& slot = mesh.slots.at(key);
    const auto whole = [&, name = key.second](const ScriptRun& run, const auto& pieces) {
      Pieces own;
      for (const int rank : slot.holders.empty() ? std::vector{slot.rank} : slot.holders) {
        if (const auto found = pieces.find({rank, name}); found != pieces.end())
          own.push_back(found->second);
      }
      const Tensor values = assemble(run, own, {}, slot.shape).values;
      return values ? values_of<double>(values) : std::vector<double>(element_count(slot.shape));
    };
    const auto holder = std::ranges::find_if(slot.holders, [&](int rank) {
      return ends.contains({rank, slot.name});
    });
    const auto first = ends.find({holder == slot.holders.end() ? slot.rank : *holder, slot.name});
    if (first == ends.end() || !counted.insert(slot.name + first->second->values).second) continue;
    const std::vector<double> gradient = whole(mesh, gradients);
    const std::vector<double> start = whole(mesh, starts);
    const std::vector<double> end = whole(nudged, ends);
    for (size_t i = 0; i < gradient.size(); ++i) change += gradient[i] * (end[i] - start[i]);
  }
  return change;
}

struct OwnLoss {
  double factor = 0;  // The gradient over the loss's derivative.
  Margin turn = {};   // What is left once that factor is taken out.

  bool has_factor(double wanted) const { return std::fabs(factor / wanted - 1) <= most_turn; }
};

// Nothing if the losses do not move.
std::optional<OwnLoss> hold_against_own_loss(const ScriptRun& mesh,
                                             const std::vector<ScriptRun>& nudged, Role role) {
  std::vector<double> predicted;
  std::vector<double> seen;
  for (const ScriptRun& run : nudged) {
    predicted.push_back(predicted_change(mesh, run, role));
    seen.push_back(mean_loss(run) - mean_loss(mesh));
  }
  const auto dot = [](const std::vector<double>& a, const std::vector<double>& b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
  };
  const double factor = dot(predicted, seen) / dot(seen, seen);
  if (!std::isfinite(factor)) return std::nullopt;
  std::vector<double> rest;
  for (size_t i = 0; i < seen.size(); ++i) rest.push_back(predicted[i] - factor * seen[i]);
  const double turn = factor == 0 ? 1 : std::sqrt(dot(rest, rest) / dot(predicted, predicted));
  return OwnLoss{factor, {turn, most_turn}};
}

// Whether some ranks start with equal values of a plain param, and get other gradients for it. They
// may be shards from one seed, or replicas that are not reduced.
bool has_unreduced_twins(const ScriptRun& mesh) {
  const auto starts = first_pieces(mesh, Role::initial);
  std::map<std::string, std::string> gradient_by_start;
  return std::ranges::any_of(first_pieces(mesh, Role::gradient), [&](const auto& entry) {
    const auto& [key, piece] = entry;
    const std::string start = piece->name + starts.at(key)->values;
    return mesh.slots.at(key).holders.empty() &&
           gradient_by_start.try_emplace(start, piece->values).first->second != piece->values;
  });
}

// Whether the script shows why its gradient is not of the size of the mean loss's.
bool is_scaled_on_purpose(const ScriptRun& mesh, const std::vector<ScriptRun>& nudged,
                          const OwnLoss& applied) {
  const std::optional<OwnLoss> raw = hold_against_own_loss(mesh, nudged, Role::raw);
  const bool is_clipped = raw && holds(raw->turn) && raw->has_factor(1) && applied.factor < 1 &&
                          !mesh.clues_of("reads-gradient", 0).empty();
  // A pipeline's schedule divides by its microbatches once they have all run.
  const auto passes = std::ranges::count(mesh.losses, 0, &Loss::step);
  const double microbatches = double(passes) / double(mesh.losses_in(0).size());
  // Each rank's loss is its share of the mean, and the gradients are summed.
  const bool is_shared_out = std::ranges::any_of(mesh.clues_of("scales", 0), [&](const Clue* clue) {
    return applied.factor > 1 && applied.has_factor(1 / clue->number);
  });
  return is_clipped || applied.has_factor(1 / microbatches) ||
         (is_shared_out && !has_unreduced_twins(mesh));
}

}  // namespace

OwnLossVerdict judge_by_own_loss(const ScriptRun& mesh, const std::vector<ScriptRun>& nudged) {
  const std::optional<OwnLoss> applied = hold_against_own_loss(mesh, nudged, Role::gradient);
  if (!applied) return {.doubt = "the loss does not change with the params, or is not finite"};
  OwnLossVerdict verdict{.margin = applied->turn};
  if (holds(applied->turn)) {
    if (!applied->has_factor(1) && !is_scaled_on_purpose(mesh, nudged, *applied)) {
      verdict.doubt = text(
          "the gradient is {:.4g} times that of the mean of the ranks' losses, which may be a "
          "fault",
          applied->factor);
    }
  } else if (!mesh.clues_of("adapter").empty()) {
    verdict.doubt = "the gradient is not the loss's own, but the library may add losses to it";
  } else if (const auto stops = mesh.clues_of("stops-gradient", 0); !stops.empty()) {
    verdict.doubt = text("the gradient is not the loss's own, as the script detaches at {}:{}",
                         stops[0]->source.file, stops[0]->source.line);
  } else {
    Finding& finding = verdict.finding.emplace(Finding{
        .headline = "the gradient is not that of the ranks' own losses",
        .location = locate(mesh.losses.at(0).source),
        .step = 0,
        .details = {text("When the params are moved a little, {:.2g}% of the change that the "
                         "gradient foretells does not come about.",
                         100 * applied->turn.error)},
        .cause = "backward-differs"});
    blame_backward(finding, mesh, 0);
  }
  return verdict;
}

std::optional<std::string> why_no_own_loss(const ScriptRun& mesh) {
  if (mesh.losses_in(0).empty()) return "no backward pass starts from a loss";
  if (!mesh.clues_of("calls-in-update", 0).empty() && has_unreduced_twins(mesh))
    return "the optimizer reduces the gradients itself";
  for (const auto& [key, _] : first_pieces(mesh, Role::gradient)) {
    if (mesh.slots.at(key).kind == Slot::Kind::loose)
      return "the optimizer holds tensors that are no module's params";
  }
  return std::nullopt;
}

}  // namespace shardcheck::scripts
