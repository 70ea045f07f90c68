#pragma once

#include <memory>
#include <string>
#include <string_view>

struct gzFile_s;

namespace shardcheck::traces {

/// The path that stands for standard input.
constexpr std::string_view standard_input = "-";

/// A file, a pipe or standard input, read a block at a time and unpacked if it is gzip.
class InputFile {
 public:
  /// Throws InputError, as `next_block` does.
  explicit InputFile(const std::string& path);

  /// Empty at the end. It is valid until the next call.
  std::string_view next_block();

  const std::string& name() const { return name_; }
  bool is_compressed() const;

  /// Why the compressed data has ended early; empty if it has not.
  const std::string& damage() const { return damage_; }

 private:
  std::string name_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
  std::string block_;
  int failure_ = 0;  // The last that zlib has reported.
  std::string damage_;
};

}  // namespace shardcheck::traces
