#include "tests/support/program.hpp"

#include <sys/wait.h>

#include <cstdlib>
#include <filesystem>

#include "core/base/error.hpp"
#include "core/base/files.hpp"

namespace shardcheck::testing {

std::string source_path(const std::string& path) {
  return std::filesystem::path(SHARDCHECK_SOURCE_DIR) / path;
}

ScratchFolder::ScratchFolder()
    : root_(std::filesystem::temp_directory_path() / "shardcheck-test-XXXXXX") {
  ensure(mkdtemp(root_.data()) != nullptr, "cannot make a scratch folder");
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(root_, ignored);
}

std::string ScratchFolder::write(const std::string& name, const std::string& bytes) const {
  std::filesystem::create_directories(std::filesystem::path(path(name)).parent_path());
  write_file(path(name), bytes);
  return path(name);
}

Outcome run_command(const std::vector<std::string>& words) {
  constexpr size_t most_bytes = size_t{1} << 30;
  const ScratchFolder folder;
  std::string command = "cd " + as_shell_word(source_path("")) + " && exec";
  for (const std::string& word : words) command += " " + as_shell_word(word);
  command += " </dev/null >" + as_shell_word(folder.path("out")) + " 2>" +
             as_shell_word(folder.path("err"));
  // NOLINTNEXTLINE(bugprone-command-processor): every word is quoted.
  const int status = std::system(command.c_str());
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
          read_file(folder.path("out"), most_bytes), read_file(folder.path("err"), most_bytes)};
}

std::string program_path() { return SHARDCHECK_PROGRAM; }

Outcome run_program(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), SHARDCHECK_PROGRAM);
  return run_command(arguments);
}

}  // namespace shardcheck::testing
