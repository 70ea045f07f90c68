#include "checker/importers/common/input_file.hpp"

#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "core/base/error.hpp"

namespace shardcheck::traces {

InputFile::InputFile(const std::string& path)
    : name_(path == standard_input ? "standard input" : path),
      file_(path == standard_input ? gzdopen(0, "rb") : gzopen(path.c_str(), "rb"), gzclose),
      block_(size_t{1} << 16, '\0') {
  if (!file_) throw InputError(text("cannot read {}: {}", name_, std::strerror(errno)));
}

std::string_view InputFile::next_block() {
  if (!damage_.empty()) return {};
  const int length = gzread(file_.get(), block_.data(), unsigned(block_.size()));
  int failure = Z_OK;
  gzerror(file_.get(), &failure);
  if (failure == Z_ERRNO) throw InputError(text("cannot read {}: {}", name_, std::strerror(errno)));
  // zlib says that the data is cut short before it has handed over all that it could unpack, and
  // from release 1.3.2 it says so only once.
  if (failure != Z_OK) failure_ = failure;
  if (failure_ != Z_OK && length <= 0)
    damage_ = text("its compressed data is {}", failure_ == Z_BUF_ERROR ? "cut short" : "damaged");
  return {block_.data(), size_t(std::max(length, 0))};
}

bool InputFile::is_compressed() const { return gzdirect(file_.get()) == 0; }

}  // namespace shardcheck::traces
