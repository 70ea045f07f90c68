#include "real/job/rank.hpp"

#include <sys/prctl.h>
#include <unistd.h>

#include <condition_variable>
#include <csignal>
#include <cstdio>
#include <deque>

#include "core/base/error.hpp"
#include "real/job/gathering.hpp"
#include "real/job/worker.hpp"

namespace shardcheck::real {
namespace {

constexpr int failed = 1;
constexpr int inconclusive = 3;
constexpr const char* out_of_memory = "the machine ran out of memory";

// The main thread works, and may be stuck in a library. So a second one hears the checker, shows
// that the process lives, and ends it if the main thread cannot.
class RankProcess {
 public:
  RankProcess(const Launch& launch, double timeout)
      : launch_(launch), channel_(join_job(launch, timeout)), timeout_(start_up_seconds(timeout)) {}

  [[noreturn]] void serve() {
    std::thread([this] { probe(); }).detach();
    auto worker = std::make_unique<Worker>(launch_, *channel_, cancelled_);
    for (Command command = next(); !std::holds_alternative<command::End>(command); command = next())
      reporting_failure([&] { channel_->send(encode(worker->obey(command))); });
    if (!cancelled_) reporting_failure([&] { worker->close(); });
    worker.reset();
    leave();
  }

 private:
  template <class Work>
  void reporting_failure(const Work& work) {
    using Kind = report::Failed::Kind;
    try {
      work();
    } catch (const Cancelled&) {
      return;
    } catch (const InputError& error) {
      channel_->send(encode(report::Failed{Kind::bad_input, error.what()}));
    } catch (const Unavailable& error) {
      channel_->send(encode(report::Failed{Kind::unavailable, error.what()}));
    } catch (const std::bad_alloc&) {
      channel_->send(encode(report::Failed{Kind::unavailable, out_of_memory}));
    } catch (const std::exception& error) {
      channel_->send(encode(report::Failed{Kind::error, error.what()}));
    }
  }

  Command next() {
    std::unique_lock lock(mutex_);
    arrived_.wait(lock, [&] { return !commands_.empty(); });
    Command command = std::move(commands_.front());
    commands_.pop_front();
    return command;
  }

  // Exit handlers are skipped: a library's may wait for peers that are gone.
  [[noreturn]] void leave() const {
    std::fflush(nullptr);
    _exit(status_);
  }

  void end(const command::End& ending) {
    if (ending_since_) return;
    status_ = ending.status;
    cancelled_ = !ending.is_clean;
    ending_since_ = Stopwatch();
    hand_on(ending);
  }

  void hand_on(Command command) {
    const std::lock_guard lock(mutex_);
    commands_.push_back(std::move(command));
    arrived_.notify_one();
  }

  void lose_checker(const char* what) {
    // Rank 0 would have reported, so the next rank does. That may have been lost with rank 0's
    // machine, so the first rank of each other machine does too.
    const bool reports = launch_.rank == 1 || launch_.local_rank == 0;
    if (!ending_since_ && reports && !launch_.launcher.empty())
      std::fprintf(stderr, "shardcheck: rank 0 %s, so the job ends\n", what);
    end({.status = is_welcome_ ? failed : inconclusive, .is_clean = false});
  }

  void hear(const Parcel& message) {
    try {
      Command command = decode_command(message);
      if (const auto* welcome = std::get_if<command::Welcome>(&command)) {
        timeout_ = welcome->timeout;
        is_welcome_ = true;
      } else if (const auto* ending = std::get_if<command::End>(&command)) {
        end(*ending);
      } else {
        hand_on(std::move(command));
      }
    } catch (const std::exception& error) {
      channel_->send_last(encode(report::Failed{report::Failed::Kind::error, error.what()}));
    }
  }

  // It says why it goes, lest it be taken for the cause, and waits a moment for the job's status.
  void heed_signal() {
    const int signal = SignalCatcher::caught();
    if (signal == 0) return;
    if (!signalled_at_) {
      signalled_at_ = Stopwatch();
      channel_->send_last(encode(
          report::Failed{report::Failed::Kind::signalled, text("it was sent signal {}", signal)}));
    }
    if (signalled_at_->seconds() > 2) end({.status = 128 + signal, .is_clean = false});
  }

  [[noreturn]] void probe() {
    std::optional<Stopwatch> last_beat;
    for (bool is_open = true;;) {
      await_input({is_open ? channel_->socket() : -1}, std::min(timeout_ / 8, 0.1));
      std::vector<Parcel> messages;
      try {
        is_open = is_open && channel_->receive(messages);
      } catch (const std::bad_alloc&) {
        channel_->send_last(
            encode(report::Failed{report::Failed::Kind::unavailable, out_of_memory}));
        end({.status = inconclusive, .is_clean = false});
        is_open = false;
      }
      for (const Parcel& message : messages) hear(message);
      if (!is_open) lose_checker(is_welcome_ ? "has died" : "has turned this rank away");
      if (channel_->seconds_silent() > timeout_) lose_checker("shows no sign of life");
      heed_signal();
      if (is_welcome_ && (!last_beat || last_beat->seconds() >= std::min(timeout_ / 8, 1.0))) {
        channel_->send_sign_of_life();
        last_beat = Stopwatch();
      }
      if (ending_since_ && ending_since_->seconds() > (cancelled_ ? 1 : 25)) _exit(status_);
    }
  }

  Launch launch_;
  std::unique_ptr<Channel> channel_;
  SignalCatcher signals_;
  std::atomic<bool> cancelled_ = false;
  std::atomic<int> status_ = 0;

  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<Command> commands_;

  // The watching thread's own.
  double timeout_;
  bool is_welcome_ = false;
  std::optional<Stopwatch> ending_since_;
  std::optional<Stopwatch> signalled_at_;
};

}  // namespace

void serve_as_rank(const Launch& launch, double timeout) {
  // Libraries log to standard output, where rank 0 may be writing a report.
  dup2(STDERR_FILENO, STDOUT_FILENO);
  RankProcess(launch, timeout).serve();
}

void serve_if_started_as_rank() {
  const std::optional<Launch> launch = started_launch();
  if (!launch) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // It also ends a rank that is stopped.
  // The checker gives up on ranks that are late, and this one goes with it.
  constexpr double patience = 1e6;
  serve_as_rank(*launch, patience);
}

}  // namespace shardcheck::real
