#include "real/job/job.hpp"

#include <csignal>
#include <cstdio>
#include <numeric>

#include "core/base/error.hpp"
#include "core/program/backend.hpp"

namespace shardcheck::real {
namespace {

// One fault brings on others, and their news may come first.
constexpr std::chrono::milliseconds aftermath(250);

}  // namespace

RealJob::RealJob(const Launch& launch, const std::string& backend, double timeout)
    : timeout_(timeout),
      members_(gather_ranks(launch, backend, timeout, children_)),
      progress_(launch.size),
      is_connected_(launch.size, true) {
  for (const Member& member : members_) member.channel->send(encode(command::Welcome{timeout}));
  listener_ = std::thread([this] { listen(); });
}

void RealJob::set_annotator(Annotate annotate) {
  const std::lock_guard lock(mutex_);
  annotate_ = std::move(annotate);
}

void RealJob::note_casualty(Casualty casualty) {
  if (std::ranges::count(casualties_, casualty.rank, &Casualty::rank) == 0)
    casualties_.push_back(std::move(casualty));
}

void RealJob::hear(int rank) {
  std::vector<Parcel> messages;
  bool is_open = false;
  try {
    is_open = members_[rank].channel->receive(messages);
  } catch (const std::bad_alloc&) {
    note_casualty({Trouble::unavailable, rank, "rank 0 has no memory for its pieces"});
    members_[rank].channel->shut_down();
  }
  for (const Parcel& message : messages) {
    Report report;
    try {
      report = decode_report(message);
    } catch (const std::exception& error) {
      report = report::Failed{report::Failed::Kind::error, error.what()};
    }
    if (const auto* failed = std::get_if<report::Failed>(&report)) {
      constexpr std::array troubles{Trouble::error, Trouble::bad_input, Trouble::unavailable,
                                    Trouble::signalled};
      note_casualty({troubles.at(size_t(failed->kind)), rank, failed->message});
      continue;
    }
    if (auto* entered = std::get_if<report::Entered>(&report)) {
      for (RecordedCall& issued : entered->batch) {
        if (annotate_) annotate_(rank, issued);
        progress_.entered(rank, issued);
      }
    }
    if (std::holds_alternative<report::Left>(report)) progress_.left(rank);
    if (std::holds_alternative<report::Done>(report)) progress_.done(rank);
    reports_.emplace_back(rank, std::move(report));
  }
  if (is_open) return;
  is_connected_[rank] = false;
  note_casualty({Trouble::died, rank});
}

void RealJob::listen() {
  const double beat = std::min(timeout_ / 8, 1.0);
  const Stopwatch start;
  std::optional<Stopwatch> last_beat;
  // Of news that comes at once, another machine's has travelled further, and so happened first.
  std::vector<int> in_turn(size());
  std::iota(in_turn.begin(), in_turn.end(), 0);
  std::ranges::stable_partition(in_turn, [&](int rank) { return host_of(rank) != host_of(0); });
  for (std::unique_lock lock(mutex_); !is_ending_;) {
    std::vector<int> sockets(size());
    for (int rank = 0; rank < size(); ++rank)
      sockets[rank] = is_connected_[rank] ? members_[rank].channel->socket() : -1;
    lock.unlock();
    await_input(sockets, std::min(beat, 0.02));
    lock.lock();
    const bool beats = !last_beat || last_beat->seconds() >= beat;
    if (beats) last_beat = Stopwatch();
    for (const int rank : in_turn) {
      if (!is_connected_[rank]) continue;
      Channel& channel = *members_[rank].channel;
      hear(rank);
      if (beats) channel.send_sign_of_life();
      if (std::min(channel.seconds_silent(), start.seconds()) <= timeout_) continue;
      note_casualty({Trouble::silent, rank});
      is_connected_[rank] = false;
      channel.shut_down();
    }
    if (!reports_.empty() || !casualties_.empty()) changed_.notify_all();
    if (SignalCatcher::caught() != 0 && !is_ending_) heed_signal();
  }
}

// A launcher signals every rank once one has died. Then that death is the news, and the checker is
// given time to report it.
void RealJob::heed_signal() {
  if (!signalled_at_) signalled_at_ = Stopwatch();
  const bool has_cause = std::ranges::any_of(
      casualties_, [](const Casualty& one) { return one.trouble != Trouble::signalled; });
  if (signalled_at_->seconds() < (has_cause ? 5 : 0.1)) return;
  std::string words = text("shardcheck: ending the job on signal {}\n", SignalCatcher::caught());
  for (const std::string& line : progress_.whereabouts()) words += line + "\n";
  std::fputs(words.c_str(), stderr);
  stop_ranks(128 + SignalCatcher::caught(), false);
  SignalCatcher::die();
}

void RealJob::raise_trouble(std::unique_lock<std::mutex>& lock) {
  lock.unlock();
  std::this_thread::sleep_for(aftermath);
  lock.lock();
  const Casualty cause = *std::ranges::min_element(casualties_, {}, &Casualty::trouble);
  std::vector<int> ranks;
  for (const Casualty& casualty : casualties_) {
    if (casualty.trouble == cause.trouble && casualty.message == cause.message)
      insert_sorted(ranks, casualty.rank);
  }
  if (cause.trouble == Trouble::unavailable) {
    throw Unavailable(int(ranks.size()) == size()
                          ? cause.message
                          : text("{}: {}", rank_ranges(ranks), cause.message));
  }
  // mpirun signals the others when one rank has gone, so only the first is to blame.
  if (cause.trouble == Trouble::signalled) ranks = {cause.rank};
  // Open MPI 5 aborts a rank whose peer's socket closes, so deaths spread to other machines.
  std::vector<int> later;
  if (cause.trouble == Trouble::died) {
    const auto is_elsewhere = [&](int rank) { return host_of(rank) != host_of(cause.rank); };
    std::ranges::copy_if(ranks, std::back_inserter(later), is_elsewhere);
    std::erase_if(ranks, is_elsewhere);
  }
  // A rank's own error may have several lines, of which the first goes in the headline.
  const std::vector<std::string> lines = split(cause.message, '\n');
  const std::string what = cause.trouble == Trouble::died ? "died"
                           : cause.trouble == Trouble::silent
                               ? text("stopped: no sign of life for {:g} s", timeout_)
                               : "failed: " + (lines.empty() ? "" : lines[0]);
  Finding finding = progress_.blame(ranks, text("{} (on {})", what, host_of(ranks[0])));
  if (!later.empty()) finding.details.push_back(text("Then {} died too.", rank_ranges(later)));
  if (lines.size() > 1)
    finding.details.insert(finding.details.begin(), lines.begin() + 1, lines.end());
  throw RankFailure(std::move(finding), cause.trouble == Trouble::bad_input);
}

void RealJob::raise_stall(double seconds) {
  const std::vector<int> stuck = progress_.laggards();
  Finding finding = progress_.blame(stuck, text("stalled: no rank has moved on for {:g} s (on {})",
                                                seconds, host_of(stuck.at(0))));
  finding.fix = "If the work is only slow, raise --timeout.";
  throw RankFailure(std::move(finding));
}

void RealJob::command(int ranks, const std::string& task,
                      const std::function<Command(int)>& command_for, const Receive& receive) {
  is_usable_ = false;
  std::unique_lock lock(mutex_);
  for (int rank = 0; rank < ranks; ++rank) progress_.begin(rank, task);
  lock.unlock();
  double patience = timeout_;
  for (int rank = 0; rank < ranks; ++rank) {
    const Command command = command_for(rank);
    if (!std::holds_alternative<command::Step>(command)) patience = start_up_seconds(timeout_);
    members_[rank].channel->send(encode(command));
  }
  lock.lock();
  while (!reports_.empty() || !casualties_.empty() || !progress_.is_idle()) {
    // A little longer than a stopped rank takes to be found, since that says more.
    if (!changed_.wait_for(lock, std::chrono::duration<double>(patience) + aftermath,
                           [&] { return !reports_.empty() || !casualties_.empty(); }))
      raise_stall(patience);
    if (!casualties_.empty()) raise_trouble(lock);
    auto [rank, report] = std::move(reports_.front());
    reports_.pop_front();
    lock.unlock();
    receive(rank, report);
    lock.lock();
  }
  is_usable_ = true;
}

void RealJob::stop_ranks(int status, bool is_clean) {
  const auto kill_rank = [&](int rank) {
    if (const pid_t process = members_[rank].channel->local_peer()) kill(process, SIGKILL);
  };
  const Parcel ending = encode(command::End{.status = status, .is_clean = is_clean});
  for (int rank = 0; rank < size(); ++rank) {
    if (is_connected_[rank]) members_[rank].channel->send_last(ending);
  }
  // A rank's channel ends when its process does.
  const Stopwatch start;
  for (bool any_left = true; any_left && start.seconds() < (is_clean ? 30 : 3);) {
    std::vector<int> sockets;
    for (int rank = 0; rank < size(); ++rank) {
      is_connected_[rank] = is_connected_[rank] && members_[rank].channel->discard();
      if (is_connected_[rank]) sockets.push_back(members_[rank].channel->socket());
    }
    any_left = !sockets.empty();
    if (any_left) await_input(sockets, 0.05);
  }
  for (int rank = 0; rank < size(); ++rank) {
    const auto casualty = std::ranges::find(casualties_, rank, &Casualty::rank);
    if (is_connected_[rank] ||
        (casualty != casualties_.end() && casualty->trouble == Trouble::silent))
      kill_rank(rank);
  }
  children_.end(is_clean ? 10 : 3);
}

void RealJob::end(int status) {
  if (!listener_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    is_ending_ = true;
  }
  listener_.join();
  stop_ranks(status, is_usable_ && casualties_.empty());
  is_usable_ = false;
}

}  // namespace shardcheck::real
