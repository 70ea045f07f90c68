#include "checker/diagnosis/inner_steps.hpp"

#include <algorithm>

#include "checker/values/comparer.hpp"
#include "checker/values/data_feed.hpp"

namespace shardcheck {
namespace {

class InnerSink final : public Sink {
 public:
  InnerSink(const Mesh& mesh, size_t count)
      : steps(count, Pieces{&mesh, std::vector<Tensor>(mesh.rank_count())}) {}

  void observe(int watch, int /*microbatch*/, int rank, const Tensor& piece) override {
    if (watch < 0) steps[-1 - watch].of_rank[rank] = piece;
  }

  std::vector<Pieces> steps;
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

}  // namespace

std::optional<Named> first_stray_step(const Spec& spec, const Watch& value, Simulator& simulator) {
  constexpr size_t most_axes = 4;  // The placements to try grow as a power of this.
  if ((spec.train && spec.train->microbatches > 1) || spec.mesh.long_axes().size() > most_axes)
    return std::nullopt;
  const Compiled compiled = compile(spec, {true, true, value.block});
  DataFeed feed(compiled, simulator, simulator.device());
  Data data(feed.next());
  Collector whole(compiled.reference);
  simulator.start(compiled.reference)->step(data, whole);
  InnerSink inner(spec.mesh, compiled.inner_steps.size());
  simulator.start(compiled.mesh)->step(data, inner);
  for (size_t i = 0; i < inner.steps.size(); ++i) {
    const auto expected = whole.tensors.find(compiled.inner_steps[i].name);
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
