#include "core/parallel.hpp"

#ifdef __linux__
#include <sched.h>
#endif

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace shardcheck {
namespace {

thread_local bool in_task = false;

int core_count() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return std::max(1, int(std::thread::hardware_concurrency()));
}

struct Job {
  Job(int64_t count, const std::function<void(int64_t)>& task) : count(count), task(task) {}

  void work() {
    in_task = true;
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
      if (++finished == count) finished.notify_one();
    }
    in_task = false;
  }

  int64_t count;
  const std::function<void(int64_t)>& task;
  std::atomic<int64_t> next = 0;
  std::atomic<int64_t> finished = 0;
  std::mutex failure_mutex;
  std::exception_ptr failure;
  int64_t failed = 0;
};

class Pool {
 public:
  explicit Pool(int helpers) {
    for (int i = 0; i < helpers; ++i) helpers_.emplace_back([this] { serve(); });
  }

  ~Pool() {
    publish(nullptr);
    for (std::thread& helper : helpers_) helper.join();
  }

  // The caller works too, and waits for tasks rather than for helpers: one that wakes late finds
  // nothing left and delays nobody.
  void run(int64_t count, const std::function<void(int64_t)>& task) {
    const auto job = std::make_shared<Job>(count, task);
    publish(job);
    job->work();
    for (int64_t done = job->finished; done < count; done = job->finished) job->finished.wait(done);
    if (job->failure) std::rethrow_exception(job->failure);
  }

 private:
  void publish(std::shared_ptr<Job> job) {
    {
      const std::lock_guard lock(mutex_);
      job_ = std::move(job);
      ++generation_;
    }
    changed_.notify_all();
  }

  void serve() {
    for (uint64_t seen = 0;;) {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] { return generation_ != seen; });
      seen = generation_;
      const std::shared_ptr<Job> job = job_;
      lock.unlock();
      if (!job) return;
      job->work();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::shared_ptr<Job> job_;
  uint64_t generation_ = 0;
  std::vector<std::thread> helpers_;
};

int chosen_threads = 0;
std::unique_ptr<Pool> pool;

}  // namespace

void set_thread_count(int threads) {
  chosen_threads = threads;
  pool.reset();
}

int thread_count() {
  static const int cores = core_count();
  return chosen_threads > 0 ? chosen_threads : cores;
}

void parallel_for(int64_t count, const std::function<void(int64_t)>& task) {
  if (count <= 1 || in_task || thread_count() == 1) {
    for (int64_t i = 0; i < count; ++i) task(i);
    return;
  }
  if (!pool) pool = std::make_unique<Pool>(thread_count() - 1);
  pool->run(count, task);
}

void parallel_ranges(int64_t count, int64_t grain,
                     const std::function<void(int64_t, int64_t)>& task) {
  if (count <= grain) {
    if (count > 0) task(0, count);
    return;
  }
  parallel_for((count + grain - 1) / grain,
               [&](int64_t i) { task(i * grain, std::min(count, (i + 1) * grain)); });
}

}  // namespace shardcheck
