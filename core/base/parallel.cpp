#include "core/base/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "core/base/platform/process.hpp"
#include "core/base/stopwatch.hpp"

namespace shardcheck {
namespace {

thread_local bool in_task = false;

// Waking a thread takes as long as many loops do, so one that is out of work first stays awake.
template <class Ready>
void linger_until(const Ready& ready) {
  constexpr double most_seconds = 200e-6;
  for (const Stopwatch waited; !ready() && waited.seconds() < most_seconds;)
    std::this_thread::yield();
}

struct Loop {
  Loop(int64_t count, FunctionRef<void(int64_t)> task, bool of_jobs)
      : count(count), task(task), of_jobs(of_jobs) {}

  // Whether this thread ended the last task.
  bool work() {
    bool ended_it = false;
    in_task = !of_jobs;
    for (int64_t i = next++; i < count; i = next++) {
      try {
        task(i);
      } catch (...) {
        const std::lock_guard lock(failure_mutex);
        if (!failure || i < failed) {
          failure = std::current_exception();
          failed = i;
        }
      }
      ended_it = ++finished == count;
    }
    in_task = false;
    return ended_it;
  }

  int64_t count;
  FunctionRef<void(int64_t)> task;
  bool of_jobs;
  std::atomic<int64_t> next = 0;
  std::atomic<int64_t> finished = 0;
  std::mutex failure_mutex;
  std::exception_ptr failure;
  int64_t failed = 0;
};

class Pool {
 public:
  explicit Pool(int helpers) {
    for (int i = 0; i < helpers; ++i)
      helpers_.emplace_back([this] { help_until([this] { return is_closing_; }); });
  }

  ~Pool() {
    announce([&] { is_closing_ = true; });
    for (std::thread& helper : helpers_) helper.join();
  }

  // The caller works too, and waits for tasks rather than for helpers: one that wakes late finds
  // nothing left and delays nobody.
  void run(int64_t count, FunctionRef<void(int64_t)> task, bool of_jobs) {
    const auto loop = std::make_shared<Loop>(count, task, of_jobs);
    announce([&] { open_.push_back(loop); });
    loop->work();
    if (of_jobs) help_until([&] { return loop->finished == count; });
    linger_until([&] { return loop->finished == count; });
    for (int64_t done = loop->finished; done < count; done = loop->finished)
      loop->finished.wait(done);
    if (loop->failure) std::rethrow_exception(loop->failure);
  }

 private:
  template <class Change>
  void announce(const Change& change) {
    {
      const std::lock_guard lock(mutex_);
      std::erase_if(open_, [](const auto& loop) { return loop->next >= loop->count; });
      change();
      ++changes_;
    }
    changed_.notify_all();
  }

  template <class Done>
  void help_until(const Done& done) {
    for (std::unique_lock lock(mutex_); !done();) {
      const auto open =
          std::ranges::find_if(open_, [](const auto& loop) { return loop->next < loop->count; });
      if (open == open_.end()) {
        const auto has_changed = [&, seen = changes_.load()] { return changes_ != seen; };
        lock.unlock();
        linger_until(has_changed);
        lock.lock();
        changed_.wait(lock, has_changed);
        continue;
      }
      // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): `open_` may drop it.
      const std::shared_ptr<Loop> loop = *open;
      lock.unlock();
      if (loop->work()) {
        loop->finished.notify_one();
        if (loop->of_jobs) announce([] {});
      }
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::shared_ptr<Loop>> open_;
  std::atomic<uint64_t> changes_ = 0;
  bool is_closing_ = false;
  std::vector<std::thread> helpers_;
};

int chosen_threads = 0;
std::unique_ptr<Pool> pool;

void run_loop(int64_t count, FunctionRef<void(int64_t)> task, bool of_jobs) {
  if (count <= 1 || threads_at_hand() == 1) {
    for (int64_t i = 0; i < count; ++i) task(i);
    return;
  }
  if (!pool) pool = std::make_unique<Pool>(thread_count() - 1);
  pool->run(count, task, of_jobs);
}

}  // namespace

void set_thread_count(int threads) {
  chosen_threads = threads;
  pool.reset();
}

int thread_count() {
  static const int cores = usable_cores();
  return chosen_threads > 0 ? chosen_threads : cores;
}

int threads_at_hand() { return in_task ? 1 : thread_count(); }

void parallel_for(int64_t count, FunctionRef<void(int64_t)> task) { run_loop(count, task, false); }

void parallel_jobs(int64_t count, FunctionRef<void(int64_t)> job) { run_loop(count, job, true); }

void parallel_ranges(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t)> task) {
  if (count <= grain) {
    if (count > 0) task(0, count);
    return;
  }
  parallel_for((count + grain - 1) / grain,
               [&](int64_t i) { task(i * grain, std::min(count, (i + 1) * grain)); });
}

}  // namespace shardcheck
