#include "checker/diagnosis/inner_steps.hpp"

#include <algorithm>

#include "checker/values/comparer.hpp"
#include "checker/values/data_feed.hpp"

namespace shardcheck {
namespace {

class InnerSink final : public Sink {
 public:
  InnerSink(const MeshProgram& programs, size_t count)
      : steps(count, Pieces{&programs.mesh, std::vector<Tensor>(programs.mesh.rank_count())}),
        probes_(programs.probes) {}

  void observe(int probe, int /*microbatch*/, int rank, const Tensor& piece) override {
    if (probes_[probe].role == Probe::Role::inner_step)
      steps[probes_[probe].inner_step].of_rank[rank] = piece;
  }

  std::vector<Pieces> steps;

 private:
  const std::vector<Probe>& probes_;
};

bool fits_from_axis(const Pieces& pieces, const Tensor& expected, double bound,
                    const Placement& so_far, Axes left) {
  if (left.empty()) {
    const auto agrees = [&](int axis) {
      return !so_far.is_replicated_on(axis) || pieces.replica_gap(axis, so_far) <= bound;
    };
    return pieces.fit(expected.shape(), so_far) &&
           std::ranges::all_of(pieces.mesh->long_axes(), agrees) &&
           pieces.distance_from(expected, so_far).error <= bound;
  }
  const int axis = left.front();
  left.erase(left.begin());
  std::vector<Placement> options{so_far};
  const bool all_hold =
      bool(pieces.of_rank[pieces.mesh->member(pieces.first_holder(), {axis}, 0)]) &&
      bool(pieces.of_rank[pieces.mesh->member(pieces.first_holder(), {axis}, 1)]);
  for (const Reduction op : {Reduction::sum, Reduction::avg, Reduction::max, Reduction::min}) {
    if (all_hold) options.emplace_back(so_far).make_partial(axis, op);
  }
  for (int dim = 0; dim < expected.ndim() && all_hold; ++dim)
    options.emplace_back(so_far).cuts[dim].push_back({axis});
  return std::ranges::any_of(options, [&](const Placement& option) {
    return fits_from_axis(pieces, expected, bound, option, left);
  });
}

// Outermost first.
void add_called(const Expr& expr, std::vector<std::string>& called) {
  if (expr.kind == Expr::Kind::call) called.push_back(expr.text);
  for (const Expr& part : expr.parts) add_called(part, called);
}

}  // namespace

std::string advice_for(const Definition& stray) {
  static const std::vector<std::pair<std::vector<std::string>, const char*>> usual{
      {{"arange", "rope", "tril", "triu"},
       "it numbers this rank's elements from 0. Add the rank's offset: rank(AXIS) times the length "
       "of a piece."},
      {{"all_to_all", "all_gather"},
       "the ranks' parts arrive side by side, in rank order, and not where one device has them. "
       "Exchange along the dim that is cut, "
       "or give the ranks a dim of their own when you reshape."},
      {{"unflatten", "reshape", "chunk", "flatten"},
       "it splits the cut dim as if the rank had all of it. Make the part that is cut the "
       "outermost, and divide its size by size(AXIS)."},
      {{"all_reduce", "reduce_scatter"},
       "the reduction counts something on every rank that should count once, or averages integers "
       "or the means of unequal pieces. Reduce only sums that are each rank's own, in a floating "
       "type."},
      {{"mean", "sum", "var", "amax", "amin", "softmax", "layer_norm", "rms_norm", "batch_norm",
        "cross_entropy", "mse_loss"},
       "it takes a mean, count or maximum over this rank's piece alone. Reduce the sum and the "
       "count over the ranks, and divide afterwards."},
      {{"pad"},
       "it adds padding that one device does not have. Drop or mask the padding before anything "
       "mixes it with real elements."},
      {{"dropout"}, "its mask is not a piece of one device's. Give dropout `piece=`."}};
  std::vector<std::string> called;
  add_called(stray.expr, called);
  for (const auto& [functions, advice] : usual) {
    if (std::ranges::find_first_of(called, functions) != called.end())
      return text("In `{}`, {}", stray.name, advice);
  }
  return text("In `{}`, check each use of rank(...), size(...) and a piece's shape.", stray.name);
}

std::optional<Definition> first_stray_step(const Spec& spec, const Probe& value,
                                           Simulator& simulator) {
  constexpr size_t most_axes = 4;  // The placements to try grow as a power of this.
  if ((spec.train && spec.train->microbatches > 1) || spec.mesh.long_axes().size() > most_axes)
    return std::nullopt;
  const Compiled compiled = compile(spec, {.widens = true, .opened_block = value.block});
  DataFeed feed(compiled, simulator, simulator.device());
  Data data(feed.next());
  Collector whole(compiled.reference);
  simulator.start(compiled.reference)->step(data, whole);
  InnerSink inner(compiled.mesh, compiled.inner_steps.size());
  simulator.start(compiled.mesh)->step(data, inner);
  for (size_t i = 0; i < inner.steps.size(); ++i) {
    const auto expected = whole.tensors.find({compiled.inner_steps[i].name});
    const Pieces& pieces = inner.steps[i];
    const auto holders =
        std::ranges::count_if(pieces.of_rank, [](const Tensor& piece) { return bool(piece); });
    if (expected == whole.tensors.end() || holders != value.holder_count(spec.mesh)) continue;
    const Tensor& tensor = expected->second;
    if (!fits_from_axis(pieces, tensor, 1e-9 * magnitude(tensor),
                        Placement::replicated(tensor.ndim()), spec.mesh.long_axes())) {
      return compiled.inner_steps[i];
    }
  }
  return std::nullopt;
}

}  // namespace shardcheck
