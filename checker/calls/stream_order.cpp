#include "checker/calls/stream_order.hpp"

#include <algorithm>

namespace shardcheck::traces {
namespace {

bool clock_covers(const std::vector<int64_t>& clock, const Timeline::Op& op) {
  return size_t(op.stream) < clock.size() && op.time < clock[op.stream];
}

}  // namespace

StreamOrder::StreamOrder(const Timeline& timeline) {
  const std::vector<std::string>& names = timeline.streams.values();
  host_ = int(std::ranges::find(names, host_stream) - names.begin());
  clocks_.resize(names.size() + 1);  // The last is the host's, if the timeline never names it.
  for (const Timeline::Entry& entry : timeline.entries) {
    if (const auto* event = std::get_if<Timeline::WaitEvent>(&entry))
      ++events_[event->time].waits_left;
  }
}

void StreamOrder::record(const Timeline::RecordEvent& event) {
  const auto found = events_.find(event.time);
  if (found == events_.end()) return;
  Clock& clock = found->second.clock = clocks_[event.stream];
  clock.resize(std::max(clock.size(), size_t(event.stream) + 1));
  clock[event.stream] = event.time;
}

void StreamOrder::wait(const Timeline::WaitEvent& event) {
  AwaitedEvent& awaited = events_.at(event.time);
  Clock& clock = clocks_[event.stream];
  clock.resize(std::max(clock.size(), awaited.clock.size()));
  for (size_t i = 0; i < awaited.clock.size(); ++i) clock[i] = std::max(clock[i], awaited.clock[i]);
  if (--awaited.waits_left == 0) events_.erase(event.time);
}

bool StreamOrder::precedes(const Timeline::Op& op, int stream) const {
  return op.stream == stream || is_over(op) || clock_covers(clocks_[stream], op);
}

bool StreamOrder::is_over(const Timeline::Op& op) const {
  return is_host(op.stream) || clock_covers(clocks_[host_], op);
}

}  // namespace shardcheck::traces
