#include "core/base/platform/process.hpp"

#include <sched.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <thread>

namespace shardcheck {

std::string process_variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

int process_id() { return getpid(); }

int usable_cores() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return std::max(1, int(std::thread::hardware_concurrency()));
}

void survive_file_size_limit() { std::signal(SIGXFSZ, SIG_IGN); }

bool is_terminal(std::FILE* stream) { return isatty(fileno(stream)) == 1; }

std::optional<int> terminal_width(std::FILE* stream) {
  winsize window{};
  if (ioctl(fileno(stream), TIOCGWINSZ, &window) != 0 || window.ws_col <= 1) return std::nullopt;
  return window.ws_col;
}

}  // namespace shardcheck
