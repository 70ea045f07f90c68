#include "real/job/processes.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <thread>

#include "core/base/error.hpp"
#include "core/base/platform/process.hpp"
#include "core/base/stopwatch.hpp"

namespace shardcheck::real {
namespace {

constexpr std::array ending_signals{SIGINT, SIGTERM, SIGHUP};

std::atomic<int> first_signal = 0;
std::array<struct sigaction, ending_signals.size()> earlier_actions;

void note_signal(int number) {
  int none = 0;
  first_signal.compare_exchange_strong(none, number);
}

std::string on_path(const std::string& program) {
  if (program.find('/') != std::string::npos) return program;
  for (const std::string& folder : split(process_variable("PATH"), ':')) {
    std::string path = std::filesystem::path(folder) / program;
    if (access(path.c_str(), X_OK) == 0) return path;
  }
  throw Unavailable(text("cannot start the ranks: there is no {} on PATH", program));
}

std::vector<char*> pointers_to(const std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) pointers[i] = const_cast<char*>(words[i].c_str());
  return pointers;
}

}  // namespace

std::string own_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

void Children::start(const std::vector<std::string>& command, std::vector<std::string> variables) {
  const std::vector<std::string> given = variables;
  for (char** inherited = environ; *inherited; ++inherited) {
    const std::string_view entry = *inherited;
    const std::string_view name = entry.substr(0, entry.find('=') + 1);
    if (std::ranges::none_of(given, [&](const std::string& own) { return own.starts_with(name); }))
      variables.emplace_back(entry);
  }
  const std::string program = on_path(command[0]);
  const std::vector<char*> arguments = pointers_to(command);
  const std::vector<char*> environment = pointers_to(variables);
  const pid_t child = fork();
  if (child < 0) throw Unavailable(text("cannot start the ranks: {}", std::strerror(errno)));
  if (child == 0) {
    // In a group of its own it does not get the terminal's Ctrl-C: the parent ends it in order.
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    execve(program.c_str(), arguments.data(), environment.data());
    _exit(127);
  }
  running_.push_back(child);
}

std::optional<std::string> Children::find_ended() {
  for (auto child = running_.begin(); child != running_.end(); ++child) {
    int status = 0;
    if (waitpid(*child, &status, WNOHANG) == 0) continue;
    running_.erase(child);
    return WIFSIGNALED(status) ? text("was ended by signal {}", WTERMSIG(status))
                               : text("exited with status {}", WEXITSTATUS(status));
  }
  return std::nullopt;
}

bool Children::await(double seconds) {
  for (const Stopwatch start; !running_.empty();) {
    if (find_ended()) continue;
    if (start.seconds() >= seconds) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return true;
}

void Children::end(double seconds) {
  // mpirun needs a moment after SIGTERM to remove its files.
  for (const int signal : {SIGTERM, SIGKILL}) {
    if (await(signal == SIGTERM ? seconds : 3)) return;
    for (const pid_t child : running_) kill(child, signal);
  }
  await(10);  // A process that is stuck in a driver cannot be killed, and must not hold this one.
}

SignalCatcher::SignalCatcher() {
  struct sigaction noting {};
  noting.sa_handler = note_signal;
  noting.sa_flags = SA_RESTART;
  for (size_t i = 0; i < ending_signals.size(); ++i) {
    sigaction(ending_signals[i], nullptr, &earlier_actions[i]);
    // nohup asks for SIGHUP to be ignored.
    if (ending_signals[i] != SIGHUP || earlier_actions[i].sa_handler != SIG_IGN)
      sigaction(ending_signals[i], &noting, nullptr);
  }
}

SignalCatcher::~SignalCatcher() {
  for (size_t i = 0; i < ending_signals.size(); ++i)
    sigaction(ending_signals[i], &earlier_actions[i], nullptr);
}

int SignalCatcher::caught() { return first_signal; }

void SignalCatcher::die() {
  std::signal(first_signal, SIG_DFL);
  std::raise(first_signal);
  _exit(128 + first_signal);
}

}  // namespace shardcheck::real
