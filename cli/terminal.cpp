#include "cli/terminal.hpp"

#include <algorithm>
#include <chrono>

#include "checker/report/report.hpp"
#include "core/base/platform/process.hpp"
#include "core/base/stopwatch.hpp"

namespace shardcheck {
namespace {

bool takes_escape_codes(std::FILE* stream) {
  return is_terminal(stream) && process_variable("TERM") != "dumb";
}

std::string coloured(const std::string& words) {
  std::vector<std::string> lines = split(words, '\n');
  for (std::string& line : lines) {
    for (const auto& [start, colour] : {std::pair<std::string_view, int>("PASS ", 32),
                                        {"FAIL ", 31},
                                        {"ERROR ", 31},
                                        {"INCONCLUSIVE ", 33},
                                        {"  Fix: ", 36},
                                        {"hint: ", 36}}) {
      if (line.starts_with(start))
        line = text("\x1b[1;{}m{}\x1b[0m{}", colour, start.substr(0, start.size() - 1),
                    line.substr(start.size() - 1));
    }
  }
  return join(lines, "\n");
}

void put(std::FILE* stream, const std::string& bytes) {
  std::fwrite(bytes.data(), 1, bytes.size(), stream);
  std::fflush(stream);
}

}  // namespace

void Terminal::print(std::FILE* stream, const std::string& words) {
  print_commands(stream, without_workflow_commands(words));
}

void Terminal::print_commands(std::FILE* stream, const std::string& words) {
  const std::lock_guard lock(mutex_);
  erase_bar();
  const bool has_colour = takes_escape_codes(stream) && process_variable("NO_COLOR").empty();
  put(stream, has_colour ? coloured(printable(words)) : printable(words));
}

void Terminal::begin_progress() {
  if (takes_escape_codes(stderr)) drawer_ = std::thread([this] { draw_until_done(); });
}

void Terminal::set_progress(double fraction, std::string label) {
  const std::lock_guard lock(mutex_);
  fraction_ = std::clamp(fraction, fraction_, 1.0);
  label_ = std::move(label);
}

void Terminal::end_progress() {
  if (!drawer_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    is_done_ = true;
  }
  ended_.notify_one();
  drawer_.join();
  erase_bar();
}

void Terminal::draw_until_done() {
  constexpr size_t cells = 24;
  const Stopwatch stopwatch;
  std::unique_lock lock(mutex_);
  for (std::chrono::milliseconds pause(1000);
       !ended_.wait_for(lock, pause, [&] { return is_done_; });
       pause = std::chrono::milliseconds(100)) {
    const std::string bar =
        text("[{:<{}}] {:.1f} s  {}", std::string(size_t(fraction_ * cells), '#'), cells,
             stopwatch.seconds(), label_.substr(0, label_.find('\n')));
    put(stderr, "\r" + printable(bar.substr(0, size_t(terminal_width(stderr).value_or(80)) - 1)) +
                    "\x1b[K");
    shows_bar_ = true;
  }
}

void Terminal::erase_bar() {
  if (std::exchange(shows_bar_, false)) put(stderr, "\r\x1b[K");
}

}  // namespace shardcheck
