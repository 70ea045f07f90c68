#pragma once

#include <mutex>
#include <string>

namespace shardcheck {

/// While it lives, a signal that asks the process to end first deletes the file at `path`. There is
/// one at a time: a second, on another thread, waits for the first.
class RemovalOnSignal {
 public:
  explicit RemovalOnSignal(std::string path);
  RemovalOnSignal(const RemovalOnSignal&) = delete;
  RemovalOnSignal& operator=(const RemovalOnSignal&) = delete;
  ~RemovalOnSignal();

 private:
  std::unique_lock<std::mutex> turn_;
  std::string path_;
};

/// While it lives, no other process has a lock on the same folder. The folder is locked, and not a
/// file in it, since a file is replaced by renaming and a lock file would be left behind. Where the
/// file system has no locks, it does nothing.
class FolderLock {
 public:
  explicit FolderLock(const std::string& folder);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

 private:
  int descriptor_;
};

}  // namespace shardcheck
