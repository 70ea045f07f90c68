#include "tests/real/double/mailbox.hpp"

#include <unistd.h>

#include <cstdint>
#include <filesystem>

#include "core/base/files.hpp"

namespace shardcheck::test_double {
namespace {

std::string path_of(const std::string& name) {
  static const std::string prefix = std::filesystem::temp_directory_path() / "shardcheck-double-";
  return prefix + name;
}

bool exists(const std::string& name) { return access(path_of(name).c_str(), F_OK) == 0; }

}  // namespace

Mailbox::~Mailbox() {
  for (const std::string& name : untaken_) unlink(path_of(name).c_str());
}

void Mailbox::post(const std::string& name, const std::string& bytes) {
  write_file(path_of(name), bytes);
  untaken_.push_back(name);
}

void Mailbox::expect(const std::string& name) { expected_[name]; }

bool Mailbox::poll() {
  bool has_all = true;
  for (auto& [name, bytes] : expected_) {
    if (!bytes && exists(name)) {
      bytes = read_file(path_of(name), SIZE_MAX);
      unlink(path_of(name).c_str());
    }
    has_all = has_all && bytes;
  }
  while (has_all && !untaken_.empty() && !exists(untaken_.back())) untaken_.pop_back();
  return has_all && untaken_.empty();
}

}  // namespace shardcheck::test_double
