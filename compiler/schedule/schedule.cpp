#include "compiler/schedule/schedule.hpp"

#include <algorithm>
#include <deque>
#include <map>

#include "core/base/error.hpp"

namespace shardcheck {

int warm_up_passes(Schedule schedule, int stage, int stages, int chunks, int microbatches) {
  const int later_stages = stages - stage - 1;
  return schedule == Schedule::gpipe ? chunks * microbatches
         : chunks == 1               ? later_stages
                                     : 2 * later_stages + (chunks - 1) * stages;
}

namespace {

// Megatron-LM's order: some forwards to fill the pipeline, then one of each, then the rest.
std::deque<Pass> order_on_stage(Schedule schedule, int stage, int stages, int chunks,
                                int microbatches, bool with_backward) {
  std::vector<Pass> forwards;
  for (int first = 0; first < microbatches; first += stages) {
    for (int local = 0; local < chunks; ++local) {
      for (int j = first; j < std::min(first + stages, microbatches); ++j)
        forwards.push_back({local * stages + stage, j});
    }
  }
  if (!with_backward) return {forwards.begin(), forwards.end()};
  const auto count = int(forwards.size());
  const int warm_up = warm_up_passes(schedule, stage, stages, chunks, microbatches);
  std::deque<Pass> order;
  for (int next_forward = 0, next_backward = 0; next_backward < count; ++next_backward) {
    while (next_forward < count && next_forward <= warm_up + next_backward)
      order.push_back(forwards[next_forward++]);
    const Pass& mirrored = forwards[next_backward];
    order.push_back({.chunk = (chunks - 1 - mirrored.chunk / stages) * stages + stage,
                     .microbatch = mirrored.microbatch,
                     .backward = true});
  }
  return order;
}

// A microbatch's passes form one chain: forward through the chunks, then back.
int place_in_chain(const Pass& pass, int chunks) {
  return pass.backward ? 2 * chunks - 1 - pass.chunk : pass.chunk;
}

}  // namespace

Timetable lay_out(Schedule schedule, int stages, int chunks_per_stage, int microbatches,
                  bool with_backward) {
  std::vector<std::deque<Pass>> orders;
  size_t left = 0;
  for (int stage = 0; stage < stages; ++stage) {
    left += orders
                .emplace_back(order_on_stage(schedule, stage, stages, chunks_per_stage,
                                             microbatches, with_backward))
                .size();
  }
  std::vector<int> progress(microbatches);
  const auto is_ready = [&](const Pass& pass) {
    return progress[pass.microbatch] == place_in_chain(pass, stages * chunks_per_stage);
  };
  Timetable timetable{stages, {}};
  while (left > 0) {
    std::vector<Pass> tick;
    for (std::deque<Pass>& order : orders) {
      if (order.empty() || !is_ready(order.front())) continue;
      tick.push_back(order.front());
      order.pop_front();
    }
    // The published interleaved order needs the stages to divide the microbatches. Where they do
    // not and it gets stuck, one stage takes a pass out of turn.
    for (auto order = orders.begin(); tick.empty() && order != orders.end(); ++order) {
      const auto ready = std::ranges::find_if(*order, is_ready);
      if (ready == order->end()) continue;
      tick.push_back(*ready);
      order->erase(ready);
    }
    ensure(!tick.empty(), "a schedule has no pass that is ready");
    for (const Pass& pass : tick) ++progress[pass.microbatch];
    left -= tick.size();
    timetable.ticks.push_back(std::move(tick));
  }
  return timetable;
}

std::vector<TimedPass> Timetable::timed() const {
  std::vector<int> stage_free(stages);
  std::map<int, int> microbatch_free;
  std::vector<TimedPass> passes;
  for (const std::vector<Pass>& tick : ticks) {
    for (const Pass& pass : tick) {
      const int stage = pass.chunk % stages;
      const int start = std::max(stage_free[stage], microbatch_free[pass.microbatch]);
      passes.push_back({.stage = stage,
                        .chunk = pass.chunk,
                        .microbatch = pass.microbatch,
                        .backward = pass.backward,
                        .start = start,
                        .length = pass.backward ? 2 : 1});
      stage_free[stage] = microbatch_free[pass.microbatch] = start + passes.back().length;
    }
  }
  return passes;
}

double Timetable::bubble() const {
  double busy = 0;
  double end = 0;
  for (const TimedPass& pass : timed()) {
    busy += pass.length;
    end = std::max<double>(end, pass.start + pass.length);
  }
  return (end * stages - busy) / busy;
}

std::vector<int> Timetable::most_in_flight() const {
  std::vector<int> now(stages);
  std::vector<int> most(stages);
  for (const std::vector<Pass>& tick : ticks) {
    for (const Pass& pass : tick) {
      const int stage = pass.chunk % stages;
      now[stage] += pass.backward ? -1 : 1;
      most[stage] = std::max(most[stage], now[stage]);
    }
  }
  return most;
}

}  // namespace shardcheck
