#pragma once

#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <string>
#include <thread>

namespace shardcheck {

/// Prints for people. On a terminal it adds colour, and after a second a progress bar.
class Terminal {
 public:
  Terminal() = default;
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;
  ~Terminal() { end_progress(); }

  void print(std::FILE* stream, const std::string& words);
  /// The same for our own commands to a CI server, which must reach it as they are.
  void print_commands(std::FILE* stream, const std::string& words);

  /// The bar is drawn on standard error, by a thread of its own.
  void begin_progress();
  void set_progress(double fraction, std::string label);
  void end_progress();

 private:
  void draw_until_done();
  void erase_bar();

  std::mutex mutex_;
  std::condition_variable ended_;
  bool is_done_ = false;
  bool shows_bar_ = false;
  double fraction_ = 0;
  std::string label_;
  std::thread drawer_;
};

}  // namespace shardcheck
