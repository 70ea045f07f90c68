#include "checker/estimate/overlap.hpp"

#include <algorithm>
#include <utility>

#include "checker/estimate/costs.hpp"

namespace shardcheck {
namespace {

// About the params of one transformer layer.
constexpr size_t gathers_ahead = 9;

class OverlappedHistory {
 public:
  OverlappedHistory(const MeshProgram& programs, int number, const Axes& overlap,
                    ProgramEvents& events)
      : origins_(programs.origins),
        program_(programs.distinct[number]),
        number_(number),
        overlap_(overlap),
        events_(events),
        awaits_(program_.slot_count, no_call) {}

  std::vector<Cue> write() {
    find_gathers();
    for (at_ = program_.setup_length; at_ < program_.schedule.size();) {
      program_.issued(at_).call() ? pass_calls() : pass_local();
    }
    for (size_t call = 0; call < calls_.size(); ++call) await(int(call));
    return std::move(cues_);
  }

 private:
  static constexpr int no_call = -1;
  static constexpr int compute_stream = 0;

  struct MadeCall {
    int stream = compute_stream;
    bool gives_gradient = false;
    bool is_awaited = false;
  };

  // The call that must finish before a register of the issue at `position` has its value.
  int& awaited_by(int reg, size_t position) {
    return awaits_[program_.registers[reg].slot(program_.schedule[position].microbatch)];
  }

  size_t end_of_batch(size_t position) const {
    while (program_.issued(position).call()->grouped_with_next) ++position;
    return position + 1;
  }

  void find_gathers() {
    for (size_t at = program_.setup_length; at < program_.schedule.size();) {
      const Instruction& instruction = program_.issued(at);
      const Call* call = instruction.call();
      if (call && call->kind == Collective::all_gather && !call->written &&
          program_.registers[instruction.operands[0]].storage == Storage::param &&
          origins_[instruction.origin].phase != Phase::update &&
          runs_beside_compute(*call, overlap_))
        gathers_.push_back(at);
      at = call ? end_of_batch(at) : at + 1;
    }
  }

  void await(int call) {
    if (call == no_call || std::exchange(calls_[call].is_awaited, true)) return;
    events_.history(number_).events.emplace_back(Wait{call});
    cues_.push_back({.reached = at_});
  }

  void pass_calls() {
    const size_t first = std::exchange(at_, end_of_batch(at_));
    if (gathers_passed_ == gathers_.size() || gathers_[gathers_passed_] != first)
      return start_batch(first);
    const size_t due = std::min(++gathers_passed_ + gathers_ahead, gathers_.size());
    while (gathers_started_ < due) start_batch(gathers_[gathers_started_++]);
  }

  // A framework adds up and scales a gradient on the stream that has reduced it.
  void pass_local() {
    const Instruction& instruction = program_.issued(at_);
    const bool adds_up = std::holds_alternative<action::Accumulate>(instruction.action) &&
                         program_.registers[instruction.result].storage == Storage::gradient;
    const bool reads = !adds_up && !instruction.is_alias() &&
                       !std::holds_alternative<action::Observe>(instruction.action);
    int passed_on = no_call;
    for (const int operand : instruction.operands) {
      const int call = awaited_by(operand, at_);
      if (call == no_call || calls_[call].is_awaited) continue;
      if (adds_up) calls_[call].gives_gradient = true;
      if (reads &&
          (!calls_[call].gives_gradient || origins_[instruction.origin].phase == Phase::update)) {
        await(call);
      } else {
        passed_on = std::max(passed_on, call);
      }
    }
    if (passed_on != no_call && instruction.result != no_register)
      awaited_by(instruction.result, at_) = passed_on;
    ++at_;
  }

  // As in PyTorch, each communicator has its own stream. The gradients of `streams: 2` share one.
  int stream_of(size_t position) {
    const Call& call = *program_.issued(position).call();
    if (call.stream > 0) return 1;
    if (!runs_beside_compute(call, overlap_)) return compute_stream;
    return 2 + events_.start_of(number_, program_.schedule[position].instruction).group;
  }

  void start_batch(size_t first) {
    const size_t end = end_of_batch(first);
    const int stream = stream_of(first);
    for (size_t position = first; position < end; ++position) {
      for (const int operand : program_.issued(position).operands) {
        const int earlier = awaited_by(operand, position);
        if (earlier != no_call && calls_[earlier].stream != stream) await(earlier);
      }
    }
    const auto first_call = int(calls_.size());
    for (size_t position = first; position < end; ++position) {
      const Instruction& instruction = program_.issued(position);
      awaited_by(instruction.result, position) = int(calls_.size());
      if (shares_bucket_with_next(instruction)) continue;
      Start start = events_.start_of(number_, program_.schedule[position].instruction);
      start.stream = stream;
      events_.history(number_).events.emplace_back(start);
      cues_.push_back({.reached = at_, .call = position});
      calls_.push_back({.stream = stream, .gives_gradient = instruction.call()->stream > 0});
    }
    for (int call = first_call; stream == compute_stream && call < int(calls_.size()); ++call)
      await(call);
  }

  const std::vector<Origin>& origins_;
  const Program& program_;
  int number_;
  const Axes& overlap_;
  ProgramEvents& events_;

  size_t at_ = 0;
  std::vector<int> awaits_;  // By slot.
  std::vector<MadeCall> calls_;
  std::vector<size_t> gathers_;  // Where those that may start early stand.
  size_t gathers_passed_ = 0;
  size_t gathers_started_ = 0;
  std::vector<Cue> cues_;
};

}  // namespace

bool runs_beside_compute(const Call& call, const Axes& overlap) {
  return call.stream > 0 || (is_transfer(call.kind) && !call.written) ||
         std::ranges::find_first_of(call.axes, overlap) != call.axes.end();
}

std::vector<Cue> write_overlapped_history(const MeshProgram& programs, int number,
                                          const Axes& overlap, ProgramEvents& events) {
  return OverlappedHistory(programs, number, overlap, events).write();
}

}  // namespace shardcheck
