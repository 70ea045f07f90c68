#include "core/base/files.hpp"

#include <array>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <memory>

#include "core/base/error.hpp"
#include "core/base/platform/process.hpp"

namespace shardcheck {

std::string read_file(const std::string& path, size_t most_bytes) {
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rb"));
  std::string bytes;
  std::array<char, 65536> block;
  while (file && !std::feof(file.get()) && !std::ferror(file.get())) {
    bytes.append(block.data(), std::fread(block.data(), 1, block.size(), file.get()));
    if (bytes.size() > most_bytes) {
      throw InputError(text("cannot read {}: it is over {}", path, byte_size(double(most_bytes))));
    }
  }
  if (!file || std::ferror(file.get())) {
    throw InputError(text("cannot read {}: {}", path, std::strerror(errno)));
  }
  return bytes;
}

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)), target_(path_) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const fs::file_status status = fs::status(path_, ignored);
  if (fs::exists(status) && !fs::is_regular_file(status)) {
    file_ = std::fopen(path_.c_str(), "wb");
  } else {
    // Renaming over a link would replace the link, and not the file that it names.
    if (const fs::path real = fs::canonical(path_, ignored); !real.empty()) target_ = real.string();
    temporary_ = text("{}.{}.partial", target_, process_id());
    removal_.emplace(temporary_);
    file_ = std::fopen(temporary_.c_str(), "wb");
    // A file that its owner has kept private stays so.
    if (file_ && fs::exists(status)) fs::permissions(temporary_, status.permissions(), ignored);
  }
  if (!file_) fail();
}

AtomicFile::~AtomicFile() {
  if (file_) std::fclose(file_);
  if (!temporary_.empty()) std::remove(temporary_.c_str());
}

void AtomicFile::fail() const {
  throw InputError(text("cannot write {}: {}", path_, std::strerror(errno)));
}

void AtomicFile::write(std::string_view bytes) {
  if (!bytes.empty() && std::fwrite(bytes.data(), 1, bytes.size(), file_) != bytes.size()) fail();
}

void AtomicFile::commit() {
  if (std::fclose(std::exchange(file_, nullptr)) != 0) fail();
  if (!temporary_.empty() && std::rename(temporary_.c_str(), target_.c_str()) != 0) fail();
  temporary_.clear();
}

void write_file(const std::string& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

void write_standard_output(std::string_view bytes) {
  if (std::fwrite(bytes.data(), 1, bytes.size(), stdout) != bytes.size() ||
      std::fflush(stdout) != 0)
    throw InputError(text("cannot write to standard output: {}", std::strerror(errno)));
}

}  // namespace shardcheck
