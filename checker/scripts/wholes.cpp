#include "checker/scripts/wholes.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "checker/values/judge.hpp"
#include "core/base/error.hpp"
#include "core/tensor/elements.hpp"

namespace shardcheck::scripts {
namespace {

std::vector<int64_t> positions_in_whole(const ScriptRun& run, const Piece& piece,
                                        const std::string& outer_key, size_t count) {
  std::vector<int64_t> positions(count);
  if (piece.positions.empty()) {
    std::iota(positions.begin(), positions.end(), 0);
  } else {
    positions = values_of<int64_t>(run.load(piece.positions));
  }
  if (positions.size() != count)
    throw InputError(text("rank {}'s `{}` has changed its size", piece.rank, piece.name));
  if (outer_key.empty()) return positions;
  const std::vector<int64_t> outer = values_of<int64_t>(run.load(outer_key));
  for (int64_t& position : positions) position = outer.at(position);
  return positions;
}

}  // namespace

TensorId Moment::id() const {
  if (!state.empty()) return {text("{}({})", state, name)};
  return role == Role::raw || role == Role::gradient ? gradient_of(name) : TensorId{name};
}

std::string Moment::subject(Slot::Kind kind) const {
  if (state == "master") return "the master weight of " + name;
  if (role == Role::initial) return "the initial " + name;
  if (role == Role::state) return text("the optimizer's {} for {}", state, name);
  if (role != Role::updated) return to_string(id());
  return (kind == Slot::Kind::buffer ? "the buffer " : "the updated ") + name;
}

std::map<Moment, Pieces> pieces_by_moment(const ScriptRun& run, const Layout& layout) {
  std::map<Moment, Pieces> all;
  for (const Piece& piece : run.pieces) {
    const auto place = layout.find({piece.rank, piece.name});
    const std::string& name = place == layout.end() ? piece.name : place->second.whole;
    all[{piece.step, piece.role, name, piece.state}].push_back(&piece);
  }
  return all;
}

Whole assemble(const ScriptRun& run, const Pieces& pieces, const Layout& layout, const Shape& shape,
               int64_t terms, const Tensor& standard) {
  std::vector<double> wanted;
  std::vector<double> sums(element_count(shape));
  std::vector<int> counts(sums.size());
  std::map<std::pair<std::string, std::string>, std::string> seen;
  Whole whole;
  DType type = DType::float64;
  if (!pieces.empty() && pieces[0]->partial > 0) terms = pieces[0]->partial;
  for (const Piece* piece : pieces) {
    const auto place = layout.find({piece->rank, piece->name});
    const std::string outer = place == layout.end() ? "" : place->second.positions;
    const auto [first, is_first] = seen.try_emplace({outer, piece->positions}, piece->values);
    whole.has_unequal_replicas |= first->second != piece->values;
    if (!is_first && terms == 0) continue;
    const Tensor loaded = run.load(piece->values);
    if (outer.empty() && piece->positions.empty() && terms == 0) {
      if (loaded.count() == element_count(shape)) whole.values = dense_in_shape(loaded, shape);
      continue;
    }
    type = is_floating(loaded.dtype()) ? DType::float64 : DType::int64;
    const std::vector<double> values = values_of<double>(loaded);
    const std::vector<int64_t> positions = positions_in_whole(run, *piece, outer, values.size());
    for (size_t i = 0; i < values.size(); ++i) {
      if (positions[i] < 0) continue;  // It is padding.
      double& sum = sums.at(positions[i]);
      if (counts[positions[i]]++ == 0 || terms > 0) {
        sum += values[i];
      } else if (standard) {
        if (wanted.empty()) wanted = values_of<double>(standard);
        const double own = wanted[positions[i]];
        if (std::isnan(values[i]) || std::fabs(values[i] - own) > std::fabs(sum - own))
          sum = values[i];
      }
    }
  }
  if (whole.values || std::ranges::count(counts, 0) > 0) return whole;
  for (size_t i = 0; terms > 0 && i < sums.size(); ++i) sums[i] *= double(terms) / counts[i];
  whole.values = tensor_of<double>({type, shape}, sums);
  return whole;
}

Margin margin_of(const Tensor& got, const Tensor& expected, DType precision, double rounding) {
  static const Mesh one_rank({"world"}, {1});
  Probe probe;
  probe.type = got.type();
  probe.placement = Placement::replicated(got.ndim());
  Comparison comparison{.probe = &probe,
                        .pieces = {&one_rank, {got}},
                        .whole_expected = expected,
                        .expected = expected,
                        .stored_rounding = rounding};
  comparison.measure();
  return Judge({.coarsest = precision}).rule(std::move(comparison)).margin();
}

std::optional<double> factor_between(const Tensor& got, const Tensor& expected) {
  const std::vector<double> ours = values_of<double>(got);
  const std::vector<double> theirs = values_of<double>(expected);
  const double factor = std::inner_product(ours.begin(), ours.end(), theirs.begin(), 0.0) /
                        std::inner_product(theirs.begin(), theirs.end(), theirs.begin(), 0.0);
  if (!std::isfinite(factor) || factor == 0) return std::nullopt;
  const Distance rest = distance(got, expected, 1 / factor);
  return rest.error <= 10 * widened_share * rest.magnitude ? std::optional(factor) : std::nullopt;
}

bool are_close(double first, double second) {
  return std::fabs(first - second) <= 10 * widened_share * std::fabs(second);
}

}  // namespace shardcheck::scripts
