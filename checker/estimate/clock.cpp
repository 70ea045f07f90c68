#include "checker/estimate/clock.hpp"

#include <algorithm>
#include <utility>

#include "checker/estimate/costs.hpp"
#include "checker/estimate/overlap.hpp"
#include "core/base/error.hpp"

namespace shardcheck {
namespace {

// CUDA makes the host wait once about this many launches are queued.
constexpr int most_queued_launches = 1024;

// What the ranks of one program share.
struct PricedProgram {
  const Program& program;
  const History& history;
  std::vector<Cost> costs;
  std::vector<Cue> cues;
};

// The time on one rank's host and streams.
class RankClock {
 public:
  RankClock(const Spec& spec, const PricedProgram& priced)
      : spec_(spec), priced_(priced), program_(priced.program), position_(program_.setup_length) {}

  double now() const { return now_; }

  void pass(size_t event) {
    const Cue& cue = priced_.cues[event];
    compute_until(cue.reached);
    const Event& passed = priced_.history.events[event];
    if (const Wait* wait = std::get_if<Wait>(&passed)) return wait_for(calls_[wait->call]);
    const auto& start = std::get<Start>(passed);
    if (size_t(start.stream) >= streams_.size()) streams_.resize(start.stream + 1);
    calls_.push_back(
        {.position = cue.call, .stream = start.stream, .batch = batches_, .begins = now_});
    if (!start.batched_with_next) ++batches_;
  }

  /// When its stream lets a call begin. Those of one batch run side by side.
  double earliest_start(int number) {
    const TimedCall& call = calls_[number];
    Stream& stream = streams_[call.stream];
    if (std::exchange(stream.batch, call.batch) != call.batch) stream.batch_begins = stream.free;
    return std::max(call.begins, stream.batch_begins);
  }

  double seconds_of(int call) const { return cost_at(calls_[call].position).seconds; }

  void run_call(int number, double begins, double ends) {
    TimedCall& call = calls_[number];
    call.begins = begins;
    call.ends = ends;
    streams_[call.stream].free = std::max(streams_[call.stream].free, ends);
    add_span(Span::Kind::call, call.position, begins, ends - begins).stream = call.stream;
  }

  void compute_until(size_t end) {
    const double launch = spec_.hardware->launch;
    for (; position_ < end; ++position_) {
      const Cost& cost = cost_at(position_);
      if (!cost.is_launch) continue;
      host_ = std::max(host_, now_ - most_queued_launches * launch) + launch;
      track_.spent.launches += std::max(host_ - now_, 0.0);
      now_ = std::max(now_, host_);
      if (cost.seconds == 0 || program_.issued(position_).call()) continue;
      add_span(Span::Kind::compute, position_, now_, cost.seconds);
      track_.spent.compute += cost.seconds;
      now_ += cost.seconds;
    }
  }

  /// Ends the step at that time.
  Track finish(double step_seconds) {
    idle_until(step_seconds);
    track_.ranks = program_.ranks;
    for (const auto& [instruction, seconds] : waited_) {
      const Call& call = *program_.instructions[instruction].call();
      if (seconds > 0) track_.spent.traffic[spec_.mesh.label(call.axes)] += seconds;
    }
    for (size_t number = 0; number < program_.instructions.size(); ++number) {
      if (const Call* call = program_.instructions[number].call())
        track_.calls[int(number)] = text("{}({})", call->kind, spec_.mesh.label(call->axes));
    }
    return std::move(track_);
  }

 private:
  struct TimedCall {
    size_t position = 0;
    int stream = 0;
    int batch = 0;
    double begins = 0;  // Until it has met the others, when this rank made it.
    double ends = 0;
  };

  struct Stream {
    double free = 0;
    int batch = -1;
    double batch_begins = 0;
  };

  const Cost& cost_at(size_t position) const {
    return priced_.costs[program_.schedule[position].instruction];
  }

  Span& add_span(Span::Kind kind, size_t position, double start, double seconds) {
    const Issue& issue = program_.schedule[position];
    const bool has_microbatch = program_.is_per_microbatch(program_.issued(position));
    return track_.spans.emplace_back(Span{.kind = kind,
                                          .start = start,
                                          .seconds = seconds,
                                          .origin = cost_at(position).origin,
                                          .microbatch = has_microbatch ? issue.microbatch : -1,
                                          .call = issue.instruction});
  }

  void idle_until(double time) {
    if (time <= now_) return;
    track_.spans.push_back({.kind = Span::Kind::bubble, .start = now_, .seconds = time - now_});
    track_.spent.bubble += time - now_;
    now_ = time;
  }

  void wait_for(const TimedCall& call) {
    if (spec_.pipeline &&
        contains(program_.issued(call.position).call()->axes, spec_.pipeline->axis))
      idle_until(call.begins);
    if (call.ends <= now_) return;
    waited_[program_.schedule[call.position].instruction] += call.ends - now_;
    now_ = call.ends;
  }

  const Spec& spec_;
  const PricedProgram& priced_;
  const Program& program_;
  size_t position_;
  double now_ = 0;  // On the stream that computes.
  double host_ = 0;
  std::vector<Stream> streams_;
  std::vector<TimedCall> calls_;
  int batches_ = 0;
  std::map<int, double> waited_;  // By instruction.
  Track track_ = {};
};

class MeshClock final : public PlayListener {
 public:
  std::vector<RankClock> ranks;

  void passed(int rank, size_t event) override { ranks[rank].pass(event); }

  void met(std::span<const Arrival> calls) override {
    double begins = 0;
    double seconds = 0;
    for (const Arrival& one : calls) {
      begins = std::max(begins, ranks[one.rank].earliest_start(one.call));
      seconds = std::max(seconds, ranks[one.rank].seconds_of(one.call));
    }
    for (const Arrival& one : calls) ranks[one.rank].run_call(one.call, begins, begins + seconds);
  }
};

}  // namespace

TimedStep time_step(const Spec& spec, const MeshProgram& programs) {
  Network network(spec.hardware.value(), programs.mesh);
  ProgramEvents events(programs);
  std::vector<PricedProgram> priced;
  for (const Program& program : programs.distinct) {
    const auto number = int(priced.size());
    priced.push_back(
        {.program = program,
         .history = events.history(number),
         .costs = costs_of(programs, program, *spec.hardware, network),
         .cues = write_overlapped_history(programs, number, spec.runtime.overlap, events)});
  }
  const MeshSlices slices = events.distinct_slices(1);
  MeshClock clock;
  for (const int number : slices.program_of_rank) clock.ranks.emplace_back(spec, priced[number]);
  ensure(!events.play_on(slices, {.keeps_finished_calls = false, .listener = &clock}).is_stuck,
         "overlapping its calls has made a plan hang");

  TimedStep step{.tracks = std::vector<Track>(priced.size())};
  for (size_t rank = 0; rank < clock.ranks.size(); ++rank) {
    clock.ranks[rank].compute_until(priced[slices.program_of_rank[rank]].program.schedule.size());
    step.seconds = std::max(step.seconds, clock.ranks[rank].now());
  }
  for (size_t rank = 0; rank < clock.ranks.size(); ++rank) {
    Track& track = step.tracks[slices.program_of_rank[rank]];
    if (track.ranks.empty()) track = clock.ranks[rank].finish(step.seconds);
  }
  return step;
}

}  // namespace shardcheck
