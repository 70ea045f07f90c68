#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

namespace shardcheck::real {

/// The path of the running program.
std::string own_program();

std::string host_name();

/// The processes that this one has started. None outlives it, even if it is killed.
class Children {
 public:
  Children() = default;
  Children(const Children&) = delete;
  Children& operator=(const Children&) = delete;
  ~Children() { end(0); }

  /// `variables` are NAME=VALUE, and come before the inherited ones. The child's output goes to
  /// standard error. Call it on the main thread: a child is ended when its parent thread ends.
  void start(const std::vector<std::string>& command, std::vector<std::string> variables);

  /// How one of them has ended, if one has.
  std::optional<std::string> find_ended();

  /// Gives them `seconds` to end on their own, and then ends them.
  void end(double seconds);

 private:
  /// Waits for at most `seconds`, and says whether all have ended.
  bool await(double seconds);

  std::vector<pid_t> running_;
};

/// While it lives, SIGINT, SIGTERM and SIGHUP are noted and do not end the process.
class SignalCatcher {
 public:
  SignalCatcher();
  SignalCatcher(const SignalCatcher&) = delete;
  SignalCatcher& operator=(const SignalCatcher&) = delete;
  ~SignalCatcher();

  /// The first that came, or 0.
  static int caught();

  /// Ends the process as that signal would have.
  [[noreturn]] static void die();
};

}  // namespace shardcheck::real
