#include <boost/test/unit_test.hpp>
#include <cmath>

#include "checker/values/data_feed.hpp"
#include "checker/values/value_check.hpp"
#include "core/program/program_events.hpp"
#include "core/tensor/elements.hpp"
#include "sim/simulator.hpp"
#include "tests/support/specs.hpp"

namespace shardcheck::testing {

BOOST_AUTO_TEST_SUITE(mutation_tests)

namespace {

enum class Mutation : uint8_t { drop, doubling, misdirect };

bool is_held_by(const Probe& probe, const Mesh& mesh, int rank) {
  return probe.stage_axis < 0 || contains(probe.stages, mesh.coordinate(rank, probe.stage_axis));
}

// What each rank would get if it took its own operand for every member's.
std::vector<Instruction> without_traffic(const Instruction& call, Program& program,
                                         const Mesh& mesh) {
  const Call how = *call.call();
  Instruction cut{action::TakePiece{how.split_dim, {}}, call.operands, call.result};
  for (const int axis : how.axes) std::get<action::TakePiece>(cut.action).cuts.push_back({axis});
  Instruction join{op::Concat{how.concat_dim}, std::vector(how.group_size(mesh), call.operands[0]),
                   call.result};
  if (how.kind == Collective::all_reduce) return {{action::Move{}, call.operands, call.result}};
  if (how.kind != Collective::all_to_all) return {how.kind == Collective::all_gather ? join : cut};
  Register part = program.registers[call.operands[0]];
  part.type.shape[how.split_dim] /= how.group_size(mesh);
  part.storage = Storage::activation;
  cut.result = int(program.registers.size());
  program.registers.push_back(part);
  join.operands.assign(join.operands.size(), cut.result);
  return {cut, join};
}

// Every axis has two ranks, so another axis keeps all shapes.
MeshProgram mutated(MeshProgram programs, int target, Mutation mutation) {
  Program& program = programs.distinct[0];
  const Instruction original = program.instructions[target];
  std::vector<Instruction> replacement{original};
  if (mutation == Mutation::drop) {
    replacement = without_traffic(original, program, programs.mesh);
  } else if (mutation == Mutation::misdirect) {
    Axes& axes = std::get<Call>(replacement[0].action).axes;
    axes = {(axes[0] + 1) % programs.mesh.axis_count(), axes[0]};
    axes.resize(original.call()->kind == Collective::all_reduce ? 1 : original.call()->axes.size());
  } else {
    Call again{
        .kind = Collective::all_reduce, .axes = original.call()->axes, .op = original.call()->op};
    replacement.push_back({again, {original.result}, original.result});
  }
  std::vector<Issue> schedule;
  for (const Issue& issue : program.schedule) {
    for (int i = 0; i < (issue.instruction == target ? int(replacement.size()) : 1); ++i) {
      schedule.push_back(
          {issue.instruction == target ? int(program.instructions.size()) + i : issue.instruction,
           issue.microbatch});
    }
  }
  program.instructions.insert(program.instructions.end(), replacement.begin(), replacement.end());
  program.schedule = schedule;
  program.plan_slots(programs.microbatches);
  return programs;
}

// Every number that any rank reports: a judge of "did a value change" that shares nothing with the
// checker.
class Transcript final : public Sink {
 public:
  Transcript(const Compiled& compiled, int steps) {
    EigenSimulator simulator;
    DataFeed feed(compiled, simulator, simulator.device());
    const std::unique_ptr<Run> run = simulator.start(compiled.mesh);
    for (step_ = 0; step_ < steps; ++step_) {
      Data data(feed.next());
      run->step(data, *this);
    }
  }

  void observe(int probe, int microbatch, int rank, const Tensor& piece) override {
    pieces_[{step_, probe, microbatch, rank}] = piece;
  }

  bool differs_from(const Transcript& other) const {
    for (const auto& [key, piece] : pieces_) {
      const std::vector<double> own = values_of<double>(piece);
      const std::vector<double> theirs = values_of<double>(other.pieces_.at(key));
      for (size_t i = 0; i < own.size(); ++i) {
        if (!(std::fabs(own[i] - theirs[i]) <= 1e-9)) return true;
      }
    }
    return false;
  }

 private:
  int step_ = 0;
  std::map<std::array<int, 4>, Tensor> pieces_;
};

// The simulator, with one rank's piece of one tensor changed on its way to the checker.
class Tampering final : public Backend {
 public:
  Tampering(int probe, int rank) : probe_(probe), rank_(rank) {}

  std::string_view name() const override { return "tampering"; }
  std::unique_ptr<Run> start(const MeshProgram& program) override {
    return std::make_unique<Tampered>(*this, simulator_.start(program));
  }

  bool changed = false;

 private:
  struct Tampered final : Run, Sink {
    Tampered(Tampering& owner, std::unique_ptr<Run> run) : owner(owner), run(std::move(run)) {}

    void step(Data& data, Sink& real) override {
      sink = &real;
      run->step(data, *this);
    }

    void observe(int probe, int microbatch, int rank, const Tensor& piece) override {
      if (probe != owner.probe_ || rank != owner.rank_ || !is_floating(piece.dtype()))
        return sink->observe(probe, microbatch, rank, piece);
      std::vector<double> values = values_of<double>(piece);
      for (double& value : values) {
        owner.changed =
            owner.changed || std::fabs(value) > 1e-12;  // Less is the rounding of a zero.
        value *= 1 + 1e-8;
      }
      sink->observe(probe, microbatch, rank, tensor_of(piece.type(), values));
    }

    Tampering& owner;
    std::unique_ptr<Run> run;
    Sink* sink = nullptr;
  };

  EigenSimulator simulator_;
  int probe_;
  int rank_;
};

}  // namespace

BOOST_AUTO_TEST_CASE(every_change_to_an_inserted_collective_that_alters_a_value_is_caught) {
  EigenSimulator simulator;
  const Sets llama{"mesh=[dp: 2, cp: 2, tp: 2]",
                   "pipeline=",
                   "vars.n_layers=1",
                   "vars.batch=4",
                   "vars.seq=4",
                   "vars.head_dim=2",
                   "vars.ffn=8",
                   "sharding.level=3",
                   "train.steps=1",
                   "expect="};
  for (const Spec& spec : {spec_in("specs/paddle/embedding.yaml",
                                   {"dtype=float64", "inputs.src_ids=randint([2, 3, 1], 0, 64)",
                                    "model.ids=src_ids[..., 0]"}),
                           spec_in("specs/models/moe.yaml",
                                   {"mesh.ep=2", "vars.batch=4", "vars.seq=4", "train.steps=1"}),
                           spec_in("specs/models/llama-4d.yaml", llama)}) {
    Compiled compiled = compile(spec);
    const MeshProgram right = compiled.mesh;
    BOOST_TEST_REQUIRE(right.distinct.size() == 1U);
    const Transcript before(compiled, spec.training_steps());
    int altering = 0;
    int calls = 0;
    for (int target = 0; target < int(right.distinct[0].instructions.size()); ++target) {
      if (!right.distinct[0].instructions[target].call()) continue;
      ++calls;
      for (const Mutation mutation : {Mutation::drop, Mutation::doubling, Mutation::misdirect}) {
        compiled.mesh = mutated(right, target, mutation);
        BOOST_TEST_REQUIRE(!play_programs(compiled.mesh).is_stuck);
        if (!Transcript(compiled, spec.training_steps()).differs_from(before)) continue;
        ++altering;
        BOOST_TEST(
            !(ValueCheck{
                .spec = spec, .compiled = compiled, .simulator = simulator, .backend = simulator}
                  .run()
                  .passed()),
            spec.model[0].location.file->path
                << ": mutation " << int(mutation) << " of a call for "
                << right.origins[right.distinct[0].instructions[target].origin].serves);
      }
    }
    BOOST_TEST(altering >= 2 * calls);
  }
}

BOOST_AUTO_TEST_CASE(a_relative_error_of_1e_8_in_one_piece_of_any_tensor_is_caught) {
  EigenSimulator simulator;
  const Sets tiny{"vars.n_layers=2", "vars.batch=4", "vars.seq=4",   "vars.head_dim=2",
                  "vars.ffn=8",      "mesh.cp=1",    "train.steps=1"};
  for (const Spec& spec : {spec_in("specs/models/llama-4d.yaml", tiny),
                           spec_in("specs/models/vocab-parallel-ce.yaml", {"train.steps=1"}),
                           spec_in("specs/models/convnet-dp.yaml",
                                   {"vars.side=4", "vars.width=2", "train.steps=1"})}) {
    const Compiled compiled = compile(spec);
    const std::vector<Probe>& probes = compiled.mesh.probes;
    size_t planted = 0;
    for (int probe = 0; probe < int(probes.size()); ++probe) {
      int rank = probe % spec.mesh.rank_count();
      while (!is_held_by(probes[probe], spec.mesh, rank))
        rank = (rank + 1) % spec.mesh.rank_count();
      Tampering backend(probe, rank);
      const ValueOutcome outcome =
          ValueCheck{.spec = spec, .compiled = compiled, .simulator = simulator, .backend = backend}
              .run();
      if (!backend.changed || probes[probe].part == Probe::Part::unknown) continue;
      ++planted;
      BOOST_TEST((!outcome.faults.empty() && outcome.faults[0].comparison.probe == &probes[probe]),
                 spec.model[0].location.file->path << ": " << probes[probe].id());
    }
    BOOST_TEST(planted > probes.size() * 3 / 4);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace shardcheck::testing
