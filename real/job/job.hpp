#pragma once

#include <condition_variable>
#include <deque>

#include "real/job/gathering.hpp"
#include "real/job/progress.hpp"
#include "real/job/protocol.hpp"

namespace shardcheck::real {

/// The checker's side of a job. A thread listens to the ranks at all times, so that a fault or a
/// Ctrl-C is seen while the checker computes.
class RealJob {
 public:
  using Receive = std::function<void(int rank, Report& report)>;

  /// Says where in the spec a call came from. It is called on the listening thread.
  using Annotate = std::function<void(int rank, RecordedCall& issued)>;

  /// Returns when every rank has joined. Throws Unavailable.
  RealJob(const Launch& launch, const std::string& backend, double timeout);
  RealJob(const RealJob&) = delete;
  RealJob& operator=(const RealJob&) = delete;
  ~RealJob() { end(0); }

  int size() const { return int(members_.size()); }
  const std::string& host_of(int rank) const { return members_[rank].host; }

  /// False after a fault, or after a command was left unfinished.
  bool is_usable() const { return is_usable_; }

  void set_annotator(Annotate annotate);

  /// Gives a command to each of the first `ranks`, and hands on their reports until all are done.
  /// `task` completes "rank 3 was ...". Throws RankFailure, or Unavailable if a rank says so.
  void command(int ranks, const std::string& task, const std::function<Command(int)>& command_for,
               const Receive& receive);

  /// Has every rank exit with `status`, and leaves no process behind.
  void end(int status);

 private:
  // From the likeliest cause to the likeliest consequence.
  enum class Trouble : uint8_t { died, silent, unavailable, bad_input, error, signalled };

  struct Casualty {
    Trouble trouble;
    int rank;
    std::string message = {};
  };

  void listen();
  void hear(int rank);
  void note_casualty(Casualty casualty);
  void heed_signal();
  [[noreturn]] void raise_trouble(std::unique_lock<std::mutex>& lock);
  [[noreturn]] void raise_stall(double seconds);
  void stop_ranks(int status, bool is_clean);

  double timeout_;
  Children children_;
  std::vector<Member> members_;
  SignalCatcher signals_;
  bool is_usable_ = true;

  std::mutex mutex_;  // For all that follows.
  std::condition_variable changed_;
  Progress progress_;
  Annotate annotate_;
  std::deque<std::pair<int, Report>> reports_;
  std::vector<Casualty> casualties_;
  std::vector<bool> is_connected_;
  std::optional<Stopwatch> signalled_at_;
  bool is_ending_ = false;
  std::thread listener_;
};

}  // namespace shardcheck::real
