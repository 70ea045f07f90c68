#include <algorithm>
#include <boost/test/unit_test.hpp>

#include "checker/values/pieces.hpp"
#include "compiler/partition/redistribute.hpp"
#include "compiler/schedule/lower.hpp"
#include "core/program/program_events.hpp"
#include "core/tensor/elements.hpp"
#include "sim/simulator.hpp"

namespace shardcheck::testing {

BOOST_AUTO_TEST_SUITE(redistribute_tests)

namespace {

// Every placement of a matrix: each axis's state, and each order of the cuts of a dim.
std::vector<Placement> all_placements(const Mesh& mesh, const std::vector<Reduction>& ops,
                                      const std::vector<Cut>& kinds) {
  std::vector<Placement> all{Placement::replicated(2)};
  for (int axis = 0; axis < mesh.axis_count(); ++axis) {
    for (const Placement& so_far : std::vector(all)) {
      for (const Reduction op : ops) all.emplace_back(so_far).make_partial(axis, op);
      for (Cut cut : kinds) {
        cut.axis = axis;
        for (const int dim : {0, 1}) {
          for (int at = 0; at <= int(so_far.cuts[dim].size()); ++at) {
            Cuts& cuts = all.emplace_back(so_far).cuts[dim];
            cuts.insert(cuts.begin() + at, cut);
          }
        }
      }
    }
  }
  return all;
}

// Each rank gets unequal shares of a partial value, so that a wrong reduction cannot hide.
class Shares final : public Data, public Sink {
 public:
  Shares(const Mesh& mesh, Tensor whole, Placement from, size_t targets)
      : got(targets, Pieces{&mesh, std::vector<Tensor>(mesh.rank_count())}),
        mesh_(mesh),
        whole_(std::move(whole)),
        from_(std::move(from)) {}

  // The simulator feeds the ranks of one program in order, and `ranks` lists them so.
  Tensor piece(int /*source*/, const Region& region) override {
    const int rank = ranks.at(fed_++);
    const Tensor part = take_region(whole_, region);
    std::vector<double> values = values_of<double>(part);
    for (const Partial& partial : from_.partials) {
      const double i = mesh_.coordinate(rank, partial.axis);
      const double n = mesh_.size(partial.axis);
      for (double& value : values) {
        value = partial.op == Reduction::max ? value - (n - 1 - i)
                : partial.op == Reduction::min
                    ? value + i
                    : value * 2 * (i + 1) / (n + 1) / (partial.op == Reduction::sum ? n : 1);
      }
    }
    return tensor_of(part.type(), values);
  }

  void observe(int probe, int /*microbatch*/, int rank, const Tensor& piece) override {
    got[probe].of_rank[rank] = piece;
  }

  std::vector<int> ranks;
  std::vector<Pieces> got;

 private:
  const Mesh& mesh_;
  Tensor whole_;
  Placement from_;
  size_t fed_ = 0;
};

MeshProgram moves_to_all(const Mesh& mesh, const TensorType& type, const Placement& from,
                         const std::vector<Placement>& targets) {
  Origins origins;
  const Graph graph(origins, type.dtype);
  SpmdProgram program;
  const PartitionOptions options{mesh};
  Emitter emitter(program, graph, options);
  const PlacedValue start =
      emitter.emit(action::Feed{0, type.shape, from.shards()}, {}, type, from);
  for (size_t i = 0; i < targets.size(); ++i)
    emitter.emit_into({}, action::Observe{int(i)}, {redistribute(emitter, start, targets[i], "")});
  return lower(std::move(program), {mesh}, {graph, {}, {0}});
}

void check_every_pair(const Mesh& mesh, const Shape& shape,
                      const std::vector<Placement>& placements) {
  std::vector<double> values(element_count(shape));
  for (size_t i = 0; i < values.size(); ++i) values[i] = double(i) - 7.5;
  const Tensor whole = tensor_of({DType::float64, shape}, values);
  EigenSimulator simulator;
  for (const Placement& from : placements) {
    const MeshProgram program = moves_to_all(mesh, whole.type(), from, placements);
    BOOST_TEST_REQUIRE(!play_programs(program).is_stuck);
    Shares shares(mesh, whole, from, placements.size());
    for (const Program& one : program.distinct)
      shares.ranks.insert(shares.ranks.end(), one.ranks.begin(), one.ranks.end());
    simulator.start(program)->step(shares, shares);
    for (size_t i = 0; i < placements.size(); ++i) {
      const Placement& to = placements[i];
      const Pieces& pieces = shares.got[i];
      const auto agree = [&](int axis) {
        return !to.is_replicated_on(axis) || pieces.replica_gap(axis, to) == 0;
      };
      if (pieces.fit(shape, to) && pieces.distance_from(whole, to).error < 1e-11 &&
          std::ranges::all_of(mesh.long_axes(), agree))
        continue;
      BOOST_ERROR(describe(from, mesh)
                  << " to " << describe(to, mesh) << " on " << to_string(mesh));
    }
  }
  BOOST_TEST(placements.size() > 1U);
}

const std::vector<Reduction> every_op{Reduction::sum, Reduction::avg, Reduction::max,
                                      Reduction::min};

}  // namespace

BOOST_AUTO_TEST_CASE(every_pair_on_one_and_two_axes_with_even_uneven_and_empty_shards) {
  for (const Mesh& mesh : {Mesh({"a"}, {4}), Mesh({"a", "b"}, {2, 3})}) {
    for (const Shape& shape : {Shape{12, 12}, Shape{5, 2}})
      check_every_pair(mesh, shape, all_placements(mesh, every_op, {Cut{}}));
  }
}

BOOST_AUTO_TEST_CASE(every_pair_on_three_axes) {
  const Mesh mesh({"a", "b", "c"}, {2, 2, 2});
  check_every_pair(mesh, {8, 3}, all_placements(mesh, {Reduction::sum}, {Cut{}}));
}

BOOST_AUTO_TEST_CASE(every_pair_with_strided_and_zigzag_shards) {
  const Mesh mesh({"a", "b"}, {2, 2});
  check_every_pair(mesh, {12, 24}, [&] {
    std::vector<Placement> all =
        all_placements(mesh, {Reduction::sum}, {Cut{}, Cut{0, 3}, Cut{0, 2, true}});
    std::erase_if(all, [&](const Placement& one) {
      return !uneven_axes({12, 24}, one, mesh).empty();
    });
    return all;
  }());
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace shardcheck::testing
