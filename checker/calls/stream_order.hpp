#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "core/comm/record/timeline.hpp"

namespace shardcheck::traces {

/// Which work of a rank's streams is sure to be over before other work begins, by vector clocks.
/// It is given the events of a timeline in their order.
class StreamOrder {
 public:
  explicit StreamOrder(const Timeline& timeline);

  void record(const Timeline::RecordEvent& event);
  /// As in CUDA, waiting for an event that was never recorded does nothing.
  void wait(const Timeline::WaitEvent& event);

  bool is_host(int stream) const { return stream == host_; }
  /// Whether `op` is over before any work that is given to `stream` from now on.
  bool precedes(const Timeline::Op& op, int stream) const;
  /// Whether the host has waited for `op`, which then precedes the later work of every stream.
  bool is_over(const Timeline::Op& op) const;

 private:
  /// For each stream, the time before which its work is over. A stream past the end has 0.
  using Clock = std::vector<int64_t>;

  struct AwaitedEvent {
    int64_t waits_left = 0;
    Clock clock = {};
  };

  int host_;
  std::vector<Clock> clocks_;
  std::unordered_map<int64_t, AwaitedEvent> events_;  ///< By time.
};

}  // namespace shardcheck::traces
