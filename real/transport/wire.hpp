#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "core/base/stopwatch.hpp"
#include "core/mesh/mesh.hpp"
#include "core/ops/device.hpp"
#include "core/ops/scalar.hpp"

// What a module that is loaded on demand gives a rank: MPI, or a GPU and NCCL.
namespace shardcheck::real {

/// Global ranks, in the group's order.
using GroupRanks = std::vector<int>;

/// What NCCL and MPI both have. The transport makes every kind of call out of these.
enum class WireKind : uint8_t {
  all_reduce,
  all_gather,
  reduce_scatter,
  broadcast,
  reduce,
  send,
  recv
};

constexpr std::string_view to_string(WireKind kind) {
  constexpr std::array names{"all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce",
                             "send",       "recv"};
  return names.at(size_t(kind));
}

/// A call on flat buffers, as NCCL and MPI take it. Its op is never `avg`, and its count never 0.
struct WireCall {
  WireKind kind = WireKind::all_reduce;
  const GroupRanks* group = nullptr;
  /// Dense, and null where the call has no use for it. They are in place if they overlap.
  Tensor send = {};
  Tensor receive = {};
  int64_t count = 0;  ///< For `all_gather` and `reduce_scatter`, of one member's part.
  Reduction op = Reduction::sum;
  int peer = 0;  ///< The root or the other end, as a number in the group.

  DType dtype() const { return (send ? send : receive).dtype(); }
};

class Cancelled : public std::runtime_error {
 public:
  Cancelled() : std::runtime_error("the job is being ended") {}
};

/// What `conform` may ask of the calls of a program.
struct CallManner {
  bool in_place = false;  ///< Each that has an in-place form uses it, on a copy of its operand.
  bool is_timed = false;  ///< Each blocking batch is then repeated on spare buffers, to time it.
};

/// How a rank waits.
struct Waiter {
  const std::atomic<bool>* cancelled = nullptr;  ///< Set when the job is being ended.
  bool has_own_core = false;

  /// Spins at first, and then naps for longer and longer, which leaves the cores to the ranks that
  /// are awaited. Throws Cancelled.
  template <class IsDone>
  void until(const IsDone& is_done) const {
    using namespace std::chrono;
    const auto start = steady_clock::now();
    while (!is_done()) {
      if (*cancelled) throw Cancelled();
      const nanoseconds waited = steady_clock::now() - start;
      if (waited < microseconds(has_own_core ? 1'000'000 : 500)) {
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(std::min<nanoseconds>(waited / 8, milliseconds(2)));
      }
    }
  }
};

struct WireOptions {
  int rank = 0;
  int size = 1;
  int local_rank = 0;
  bool on_one_machine = true;
  Waiter waiter = {};
};

struct Hardware {
  std::string description = {};
  std::string gpu = {};  ///< Tells the GPUs of a machine apart; empty if there is none.
  int gpu_count = 0;
  bool has_own_core = false;
};

/// Unless it has been closed, its destructor abandons whatever is in flight.
class Wire {
 public:
  virtual ~Wire() = default;

  virtual Hardware hardware() const = 0;

  /// Where the buffers live; null for the host's memory.
  virtual Device* device() { return nullptr; }

  /// Says that some ranks of the job have the same GPU. It comes before the first ticket or group.
  virtual void share_gpus() {}

  // A group's first member makes its ticket. Then all members connect, and in the end disconnect,
  // in an order of groups that is the same on every rank.
  virtual std::string make_ticket() { return {}; }
  virtual void connect(const GroupRanks& group, const std::string& ticket) = 0;
  virtual void disconnect(const GroupRanks& group) = 0;

  /// Starts the calls together. Later work on the device sees their results.
  virtual void exchange(std::span<const WireCall> calls) = 0;

  /// The mean seconds of `repeats` exchanges in a row. One more comes first, and lines the ranks
  /// up.
  virtual double time(std::span<const WireCall> calls, int repeats) {
    exchange(calls);
    const Stopwatch stopwatch;
    for (int repeat = 0; repeat < repeats; ++repeat) exchange(calls);
    return stopwatch.seconds() / repeats;
  }

  /// Returns when all the work that has been started is done.
  virtual void finish_work() {}

  /// Work between these two may overlap with later work, until that uses one of `results`. What it
  /// reads, `inputs`, is kept alive until then.
  virtual void begin_overlap() {}
  virtual void end_overlap(const std::vector<Tensor>& /*inputs*/,
                           const std::vector<Tensor>& /*results*/) {}

  /// A clean end, after every group has been disconnected.
  virtual void close() {}
};

/// Loads the backend's module. Throws Unavailable if it, its libraries or its hardware are absent.
std::unique_ptr<Wire> open_wire(const std::string& backend, const WireOptions& options);

}  // namespace shardcheck::real

/// Each module's one entry. The caller owns the wire.
extern "C" shardcheck::real::Wire* shardcheck_new_wire(
    const shardcheck::real::WireOptions& options);
