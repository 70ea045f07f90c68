#include "compiler/schedule/lower.hpp"

#include <algorithm>
#include <atomic>
#include <map>
#include <set>
#include <span>
#include <unordered_map>

#include "compiler/syntax/limits.hpp"
#include "core/base/parallel.hpp"

namespace shardcheck {
namespace {

// Writes the program of one rank, and so of all that are like it.
class RankWriter {
 public:
  RankWriter(const SpmdProgram& spmd, const PartitionOptions& options,
             const StageSchedule& stage_schedule, int rank)
      : spmd_(spmd), options_(options), stage_schedule_(stage_schedule), rank_(rank) {}

  Program write(int stage, const std::vector<Scheduled>& order) {
    program_.schedule.reserve(order.size() + spmd_.setup.size());
    for (const int number : spmd_.setup) {
      if (contains(spmd_.instructions[number].stages, stage)) issue({number, 0});
    }
    program_.setup_length = program_.schedule.size();
    for (const Scheduled& one : order) issue(one);
    program_.plan_slots(options_.microbatches);
    return std::move(program_);
  }

 private:
  void issue(const Scheduled& one) {
    auto& [first, end] = written_[one.instruction];
    if (first < 0) {
      first = int(program_.instructions.size());
      write_instruction(spmd_.instructions[one.instruction]);
      end = int(program_.instructions.size());
    }
    for (int i = first; i < end; ++i) program_.schedule.push_back({i, one.microbatch});
  }

  int new_register(Register added) {
    program_.registers.push_back(std::move(added));
    return int(program_.registers.size()) - 1;
  }

  int register_of(int number) {
    if (number == no_register) return no_register;
    if (registers_[number] == no_register) {
      const SpmdValue& value = spmd_.values[number];
      Shape shape = value.type.shape;
      for (size_t dim = 0; dim < shape.size(); ++dim)
        shape[dim] = piece_length(shape[dim], value.cuts[dim], options_.mesh, rank_);
      registers_[number] = new_register({.type = {value.type.dtype, std::move(shape)},
                                         .storage = value.storage,
                                         .per_microbatch = value.per_microbatch});
    }
    return registers_[number];
  }

  void write_instruction(const SpmdInstruction& source) {
    if (source.block) return source.is_backward ? write_backward(source) : write_forward(source);
    Instruction& instruction =
        program_.instructions.emplace_back(static_cast<const Instruction&>(source));
    for (int& operand : instruction.operands) operand = register_of(operand);
    instruction.result = register_of(instruction.result);
    if (auto* call = std::get_if<Call>(&instruction.action); call && source.finishes_gradient)
      call->stream = stage_schedule_.streams - 1;
    if (auto* take = std::get_if<action::TakeSegments>(&instruction.action);
        take && take->by_microbatch.empty()) {
      const int64_t rows = program_.registers[instruction.operands[0]].type.shape[0];
      for (int j = 0; j < options_.microbatches; ++j)
        take->by_microbatch.push_back({chunk_of(rows, options_.microbatches, j)});
    }
  }

  const RankCode& code_of(const SpmdInstruction& run) const {
    return run.block->variants[run.block->variant(options_.mesh, rank_)];
  }

  void bind_pieces(const RankCode& code, std::span<const int> operands, std::vector<int>& inner) {
    for (size_t i = 0; i < code.pieces.size(); ++i) {
      if (code.pieces[i] != no_register) inner[code.pieces[i]] = register_of(operands[i]);
    }
  }

  void write_code(const SpmdInstruction& run, const std::vector<Instruction>& instructions,
                  bool per_microbatch, std::vector<int>& inner) {
    const RankCode& code = code_of(run);
    for (Instruction instruction : instructions) {
      for (int& operand : instruction.operands) operand = inner[operand];
      if (const int own = instruction.result; own != no_register) {
        const Storage storage =
            code.within_fused_kernel[own] ? Storage::within_fused_kernel : Storage::activation;
        instruction.result = inner[own] = new_register(
            {.type = code.registers[own], .storage = storage, .per_microbatch = per_microbatch});
      }
      if (run.is_repeated) instruction.origin = spmd_.origin_when_repeated.at(instruction.origin);
      if (auto* observe = std::get_if<action::Observe>(&instruction.action))
        observe->probe += run.first_inner_probe;
      program_.instructions.push_back(std::move(instruction));
    }
  }

  // What a rank's code does not give, or gives in a wrong shape, is zeros.
  void give(const SpmdInstruction& run, int value, int from) {
    const int result = register_of(value);
    program_.instructions.push_back(
        from == no_register
            ? Instruction{.action = op::Full{}, .result = result, .origin = run.origin}
            : Instruction{.action = action::Move{},
                          .operands = {from},
                          .result = result,
                          .origin = run.origin});
  }

  void write_forward(const SpmdInstruction& run) {
    const RankCode& code = code_of(run);
    std::vector<int>& inner = block_registers_[run.result];
    inner.assign(code.registers.size(), no_register);
    bind_pieces(code, run.operands, inner);
    write_code(run, code.forward, spmd_.values[run.result].per_microbatch, inner);
    give(run, run.result, run.block->gives_zeros ? no_register : inner[code.value]);
  }

  void write_backward(const SpmdInstruction& run) {
    const RankCode& code = code_of(run);
    std::vector<int> inner = block_registers_.at(run.operands[1]);
    bind_pieces(code, std::span(run.operands).subspan(2), inner);
    if (code.entering_gradient != no_register)
      inner[code.entering_gradient] = register_of(run.operands[0]);
    write_code(run, code.backward, spmd_.values[run.operands[1]].per_microbatch, inner);
    for (size_t i = 0; i < run.gradients.size(); ++i) {
      if (run.gradients[i] == no_register) continue;
      const bool is_given = i < code.gradients.size() && code.gradients[i] != no_register &&
                            !run.block->operands[i].gradient_misfits;
      give(run, run.gradients[i], is_given ? inner[code.gradients[i]] : no_register);
    }
  }

  const SpmdProgram& spmd_;
  const PartitionOptions& options_;
  const StageSchedule& stage_schedule_;
  int rank_;
  Program program_;
  std::vector<int> registers_ = std::vector<int>(spmd_.values.size(), no_register);
  std::vector<std::pair<int, int>> written_{spmd_.instructions.size(), {-1, -1}};
  std::unordered_map<int, std::vector<int>>
      block_registers_;  // By the value of the block's forward.
};

// What can make one rank's program differ from another's.
class Differences {
 public:
  Differences(const SpmdProgram& spmd, const PartitionOptions& options) : options_(options) {
    for (const SpmdValue& value : spmd.values) {
      for (size_t dim = 0; dim < value.cuts.size(); ++dim) {
        if (!is_routed(value.cuts[dim]) &&
            !divides_evenly(value.type.shape[dim], value.cuts[dim], options.mesh))
          uneven_.emplace(value.type.shape[dim], value.cuts[dim]);
      }
    }
    for (const SpmdInstruction& instruction : spmd.instructions) {
      if (instruction.block && instruction.block->variants.size() > 1 && !instruction.is_backward)
        blocks_.push_back(&instruction);
    }
    if (options.stage_axis >= 0) axes_.push_back(options.stage_axis);
    for (const auto& [size, cuts] : uneven_) {
      for (const Cut& cut : cuts) insert_sorted(axes_, cut.axis);
    }
    for (const SpmdInstruction* run : blocks_) {
      for (const int axis : run->block->axes) insert_sorted(axes_, axis);
    }
  }

  const Axes& axes() const { return axes_; }
  int stage(int rank) const {
    return options_.stage_axis < 0 ? 0 : options_.mesh.coordinate(rank, options_.stage_axis);
  }

  Shape of(int rank) const {
    Shape traits{stage(rank)};
    for (const auto& [size, cuts] : uneven_)
      traits.push_back(piece_length(size, cuts, options_.mesh, rank));
    for (const SpmdInstruction* run : blocks_) {
      if (contains(run->stages, stage(rank)))
        traits.push_back(run->block->variant(options_.mesh, rank));
    }
    return traits;
  }

 private:
  const PartitionOptions& options_;
  std::set<std::pair<int64_t, Cuts>> uneven_;
  std::vector<const SpmdInstruction*> blocks_;
  Axes axes_;
};

// Every stage may read the inputs, but a stage holds only those that it uses.
void drop_unused_inputs(const SpmdProgram& spmd, std::vector<Scheduled>& order) {
  std::vector<bool> used(spmd.values.size());
  for (const Scheduled& one : order) {
    for (const int operand : spmd.instructions[one.instruction].operands) used[operand] = true;
  }
  std::erase_if(order, [&](const Scheduled& one) {
    const SpmdInstruction& instruction = spmd.instructions[one.instruction];
    return std::holds_alternative<action::Feed>(instruction.action) && !used[instruction.result];
  });
}

}  // namespace

MeshProgram lower(SpmdProgram spmd, const PartitionOptions& options,
                  const StageSchedule& stage_schedule) {
  const Mesh& mesh = options.mesh;
  const Differences differences(spmd, options);
  MeshProgram programs{.mesh = mesh,
                       .distinct = {},
                       .program_of_rank = std::vector<int>(mesh.rank_count()),
                       .origins = std::move(spmd.origins).all(),
                       .probes = std::move(spmd.probes),
                       .microbatches = options.microbatches,
                       .streams = stage_schedule.streams};
  std::map<Shape, int> program_with_traits;
  std::vector<int> program_at;
  std::map<int, std::vector<Scheduled>> orders;
  std::vector<int> first_ranks;
  for (const int rank : mesh.group(0, differences.axes())) {
    const auto [entry, is_new] =
        program_with_traits.try_emplace(differences.of(rank), int(first_ranks.size()));
    program_at.push_back(entry->second);
    if (!is_new) continue;
    const int stage = differences.stage(rank);
    if (!orders.contains(stage))
      drop_unused_inputs(spmd, orders[stage] = stage_schedule.of_stage(spmd, stage));
    first_ranks.push_back(rank);
  }
  programs.distinct.resize(first_ranks.size());
  std::atomic<int64_t> issues = 0;
  parallel_for(int64_t(first_ranks.size()), [&](int64_t i) {
    const int stage = differences.stage(first_ranks[i]);
    if (issues > limits::scheduled_instructions) return;
    programs.distinct[i] =
        RankWriter(spmd, options, stage_schedule, first_ranks[i]).write(stage, orders.at(stage));
    issues += int64_t(programs.distinct[i].schedule.size());
  });
  if (issues > limits::scheduled_instructions)
    throw Unavailable(text("the ranks' programs have over {} instructions in all",
                           limits::scheduled_instructions));
  for (int rank = 0; rank < mesh.rank_count(); ++rank) {
    programs.program_of_rank[rank] = program_at[mesh.index_in_group(rank, differences.axes())];
    programs.distinct[programs.program_of_rank[rank]].ranks.push_back(rank);
  }
  return programs;
}

}  // namespace shardcheck
