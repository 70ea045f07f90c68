#pragma once

#include <cstdio>
#include <optional>
#include <string>
#include <string_view>

#include "core/base/platform/file_guards.hpp"

namespace shardcheck {

/// A regular file's bytes, or a pipe's. Throws InputError, also if it is over `most_bytes`.
std::string read_file(const std::string& path, size_t most_bytes);

/// Writes beside `path` and renames on `commit`, so that a reader sees the old file or the whole
/// new one. A device or pipe is written in place. Failures are InputErrors.
class AtomicFile {
 public:
  explicit AtomicFile(std::string path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes);
  void commit();

 private:
  [[noreturn]] void fail() const;

  std::string path_;
  std::string target_;
  std::string temporary_;  // Empty when writing in place, and after the rename.
  std::optional<RemovalOnSignal> removal_;
  std::FILE* file_ = nullptr;
};

void write_file(const std::string& path, std::string_view bytes);
void write_standard_output(std::string_view bytes);

}  // namespace shardcheck
