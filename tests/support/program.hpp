#pragma once

#include <string>
#include <vector>

// Files, and the built program as a user runs it.
namespace shardcheck::testing {

/// A path from the project's root, made absolute.
std::string source_path(const std::string& path);

std::string program_path();

/// A new folder, removed with all in it at the end of the scope.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  std::string path(const std::string& name) const { return root_ + "/" + name; }

  /// Gives the file's path.
  std::string write(const std::string& name, const std::string& bytes) const;

 private:
  std::string root_;
};

struct Outcome {
  int status = 0;
  std::string out;
  std::string err;
};

/// Runs any command, from the project's root, and waits for it.
Outcome run_command(const std::vector<std::string>& words);

/// The same for shardcheck with these arguments.
Outcome run_program(std::vector<std::string> arguments);

}  // namespace shardcheck::testing
