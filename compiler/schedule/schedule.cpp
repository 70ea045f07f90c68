#include "compiler/schedule/schedule.hpp"

#include <algorithm>
#include <map>

#include "compiler/schedule/orders.hpp"
#include "core/base/error.hpp"

namespace shardcheck {
namespace {

using Orders = std::vector<std::deque<Pass>>;

// A microbatch's passes form one chain: forward through the chunks, then back. The gradient of a
// chunk's weights hangs off it, at the place of the input's.
int place_in_chain(const Pass& pass, int chunks) {
  return pass.kind == PassKind::forward ? pass.chunk : 2 * chunks - 1 - pass.chunk;
}

// When no stage can go on. Each waits for the pass before its own, which is on another.
std::vector<Timetable::Stall> cycle_of(const Orders& orders, const std::vector<int>& layout) {
  const auto chunks = int(layout.size());
  std::vector<int> visited;
  std::vector<Timetable::Stall> stalls;
  auto stage = int(std::ranges::find_if(orders, [](const auto& order) { return !order.empty(); }) -
                   orders.begin());
  while (!contains(visited, stage)) {
    visited.push_back(stage);
    const Pass& next = orders[stage].front();
    const int place = place_in_chain(next, chunks) - 1;
    stage = layout.at(place < chunks ? place : 2 * chunks - 1 - place);
    const auto awaited = std::ranges::find_if(orders[stage], [&](const Pass& pass) {
      return pass.microbatch == next.microbatch && place_in_chain(pass, chunks) == place;
    });
    ensure(awaited != orders[stage].end(), "a stage waits for a pass that has run");
    stalls.push_back({next, *awaited});
  }
  return {stalls.begin() + (std::ranges::find(visited, stage) - visited.begin()), stalls.end()};
}

}  // namespace

Timetable lay_out(const Pipeline& pipeline, int microbatches, bool with_backward) {
  Timetable timetable{std::ranges::max(pipeline.layout) + 1, pipeline.layout};
  Orders orders;
  size_t left = 0;
  for (int stage = 0; stage < timetable.stages; ++stage) {
    orders.push_back(order_on_stage(pipeline, stage, timetable.stages, microbatches));
    if (!with_backward)
      std::erase_if(orders.back(), [](const Pass& pass) { return pass.kind != PassKind::forward; });
    left += orders.back().size();
  }
  std::vector<int> progress(microbatches);
  const auto is_ready = [&](const Pass& pass) {
    const int place = place_in_chain(pass, int(pipeline.layout.size()));
    return pass.kind == PassKind::weight_gradient ? progress[pass.microbatch] > place
                                                  : progress[pass.microbatch] == place;
  };
  while (left > 0) {
    std::vector<Pass> tick;
    for (std::deque<Pass>& order : orders) {
      if (order.empty() || !is_ready(order.front())) continue;
      tick.push_back(order.front());
      order.pop_front();
    }
    if (tick.empty() && pipeline.schedule == Schedule::written && timetable.cycle.empty())
      timetable.cycle = cycle_of(orders, pipeline.layout);
    // The published interleaved order needs the stages to divide the microbatches. Where they do
    // not and it gets stuck, one stage takes a pass out of turn.
    for (auto order = orders.begin(); tick.empty() && order != orders.end(); ++order) {
      const auto ready = std::ranges::find_if(*order, is_ready);
      if (ready == order->end()) continue;
      tick.push_back(*ready);
      order->erase(ready);
    }
    ensure(!tick.empty(), "a schedule has no pass that is ready");
    for (const Pass& pass : tick)
      progress[pass.microbatch] += pass.kind == PassKind::weight_gradient ? 0 : 1;
    left -= tick.size();
    timetable.ticks.push_back(std::move(tick));
  }
  return timetable;
}

bool Timetable::splits_backward() const {
  return std::ranges::any_of(ticks, [](const std::vector<Pass>& tick) {
    return std::ranges::count(tick, PassKind::weight_gradient, &Pass::kind) > 0;
  });
}

std::vector<TimedPass> Timetable::timed() const {
  std::vector<int> stage_free(stages);
  std::map<int, int> microbatch_free;
  std::vector<TimedPass> passes;
  for (const std::vector<Pass>& tick : ticks) {
    for (const Pass& pass : tick) {
      const int stage = layout[pass.chunk];
      const bool is_in_chain = pass.kind != PassKind::weight_gradient;
      const int start =
          std::max(stage_free[stage], is_in_chain ? microbatch_free[pass.microbatch] : 0);
      passes.push_back({.stage = stage,
                        .chunk = pass.chunk,
                        .microbatch = pass.microbatch,
                        .kind = pass.kind,
                        .start = start,
                        .length = pass.kind == PassKind::backward ? 2 : 1});
      stage_free[stage] = start + passes.back().length;
      if (is_in_chain) microbatch_free[pass.microbatch] = stage_free[stage];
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
      const int stage = layout[pass.chunk];
      if (pass.kind != PassKind::input_gradient)
        now[stage] += pass.kind == PassKind::forward ? 1 : -1;
      most[stage] = std::max(most[stage], now[stage]);
    }
  }
  return most;
}

}  // namespace shardcheck
