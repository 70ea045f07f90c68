#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace shardcheck::traces {

struct ListedFile {
  std::string path;
  bool is_named = true;      ///< By the user, rather than found in a folder.
  bool is_readable = true;   ///< It is not so if it is a link to nothing.
  bool follows_gap = false;  ///< It is a part of a rotated log, and the part before it is missing.
};

/// The files at and beneath `paths`, each once. The parts of a rotated log come oldest first, as
/// `job.log.2`, `job.log.1`, `job.log`. Throws InputError.
std::vector<ListedFile> list_files(const std::vector<std::string>& paths);

/// A file's name, cut at its last number.
struct NumberedName {
  std::string before;
  int64_t number = 0;
  std::string after;
};

std::optional<NumberedName> numbered_name(const std::string& path);

}  // namespace shardcheck::traces
