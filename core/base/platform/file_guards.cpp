#include "core/base/platform/file_guards.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>

namespace shardcheck {
namespace {

constexpr std::array ending_signals{SIGINT, SIGTERM, SIGHUP};

std::mutex removal_mutex;
std::atomic<const char*> file_to_remove = nullptr;
std::array<struct sigaction, ending_signals.size()> earlier_actions;

void restore_actions() {
  for (size_t i = 0; i < ending_signals.size(); ++i)
    sigaction(ending_signals[i], &earlier_actions[i], nullptr);
}

// The signal is then handled as it would have been.
void remove_and_pass_on(int number) {
  if (const char* path = file_to_remove.exchange(nullptr)) unlink(path);
  restore_actions();
  raise(number);
}

}  // namespace

RemovalOnSignal::RemovalOnSignal(std::string path) : turn_(removal_mutex), path_(std::move(path)) {
  file_to_remove = path_.c_str();
  struct sigaction removing {};
  removing.sa_handler = remove_and_pass_on;
  for (size_t i = 0; i < ending_signals.size(); ++i)
    sigaction(ending_signals[i], nullptr, &earlier_actions[i]);
  for (size_t i = 0; i < ending_signals.size(); ++i) {
    // One that is ignored, as under nohup, does not end the process.
    if (earlier_actions[i].sa_handler != SIG_IGN) sigaction(ending_signals[i], &removing, nullptr);
  }
}

RemovalOnSignal::~RemovalOnSignal() {
  restore_actions();
  file_to_remove = nullptr;
}

FolderLock::FolderLock(const std::string& folder)
    : descriptor_(open(folder.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor_ >= 0) flock(descriptor_, LOCK_EX);
}

FolderLock::~FolderLock() {
  if (descriptor_ >= 0) close(descriptor_);
}

}  // namespace shardcheck
