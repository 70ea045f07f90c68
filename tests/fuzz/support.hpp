#pragma once

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <vector>

#include "checker/report/report.hpp"

namespace shardcheck::fuzzing {

/// The files that one input stands for. The line `=====` parts each from the next.
inline std::vector<std::string_view> files_in(std::string_view bytes) {
  constexpr std::string_view divider = "\n=====\n";
  std::vector<std::string_view> files;
  while (!bytes.empty()) {
    files.push_back(bytes.substr(0, bytes.find(divider)));
    bytes.remove_prefix(std::min(bytes.size(), files.back().size() + divider.size()));
  }
  return files;
}

/// For readers that take a path. It is removed when the fuzzer ends without a finding.
class Folder {
 public:
  Folder() { ensure(mkdtemp(root_.data()) != nullptr, "a scratch folder can be made"); }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() {
    std::error_code ignored;
    std::filesystem::remove_all(root_, ignored);
  }

  const std::string& path() const { return root_; }

  void clear() const {
    for (const auto& file : std::filesystem::directory_iterator(root_))
      std::filesystem::remove(file);
  }

  /// Gives the file's path.
  std::string write(const std::string& name, std::string_view bytes) const {
    std::string file = root_ + "/" + name;
    std::ofstream(file, std::ios::binary) << bytes;
    return file;
  }

 private:
  std::string root_ = std::filesystem::temp_directory_path() / "shardcheck-fuzz-XXXXXX";
};

/// What must hold of a result, whatever the input. Commands catch their own bugs, and report them.
inline void check_result(const Result& result) {
  const Verdict& verdict = result.verdict;
  if (verdict.error && std::string_view(verdict.error->what()).starts_with("internal error"))
    throw std::logic_error(verdict.error->what());
  ensure(!verdict_text(result).empty(), "a verdict has words");
  ensure(verdict.status != Status::fail || !verdict.findings.empty(), "a failure has a finding");
  ensure(verdict.status != Status::pass || verdict.findings.empty(), "a pass has no finding");
}

}  // namespace shardcheck::fuzzing
