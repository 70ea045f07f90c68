#include "checker/importers/common/file_list.hpp"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <limits>
#include <map>
#include <set>

#include "checker/importers/common/input_file.hpp"
#include "core/base/error.hpp"
#include "core/base/text.hpp"

namespace shardcheck::traces {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view numerals = "0123456789";

// With its numbers padded, so that `part9` sorts before `part10`.
std::string sorting_key(const std::string& path) {
  constexpr size_t width = 20;
  std::string key;
  for (size_t at = 0; at < path.size();) {
    const size_t end = std::min(path.find_first_not_of(numerals, at), path.size());
    if (end > at) key.append(width - std::min(width, end - at), '0');
    key += path.substr(at, end + 1 - at);
    at = end + 1;
  }
  return key;
}

// `seen` has the real paths of what is listed already: a log read twice would seem to make every
// call twice, and links may lead in a circle.
void add_files(const std::string& path, bool is_named, std::set<fs::path>& seen,
               std::vector<ListedFile>& files) {
  std::error_code failure;
  const fs::path real = fs::canonical(path, failure);
  if (!failure && !seen.insert(real).second) return;
  if (!fs::is_directory(path, failure)) {
    const bool exists = fs::exists(path, failure);
    if (is_named || !exists || fs::is_regular_file(path, failure))
      files.push_back({.path = path, .is_named = is_named, .is_readable = is_named || exists});
    return;
  }
  std::set<std::pair<std::string, std::string>> beneath;
  for (fs::directory_iterator entry(path, failure), end; !failure && entry != end;
       entry.increment(failure))
    beneath.emplace(sorting_key(entry->path().string()), entry->path().string());
  if (failure) throw InputError(text("cannot list {}: {}", path, failure.message()));
  for (const auto& [key, entry] : beneath) add_files(entry, /*is_named=*/false, seen, files);
}

// An older part of a log: `job.log.1` or `job.1.log`, or with a date in place of the number.
struct Rotation {
  std::string newest;  // The path of `job.log`.
  int64_t age = 0;     // 0 for a date.
};

std::optional<Rotation> rotation_of(const std::string& path, const std::set<std::string>& paths) {
  const fs::path whole(path);
  const std::string name = (whole.extension() == ".gz" ? whole.stem() : whole.filename()).string();
  const size_t end = name.find_last_of(numerals) + 1;
  if (end == 0) return std::nullopt;
  for (size_t mark = name.find_last_not_of("0123456789.-_T:", end - 1) + 1; mark + 1 < end;
       ++mark) {
    if (name[mark] != '.' && name[mark] != '-' && name[mark] != '_') continue;
    Rotation rotation{(whole.parent_path() / (name.substr(0, mark) + name.substr(end))).string()};
    if (!paths.contains(rotation.newest)) rotation.newest += ".gz";
    if (!paths.contains(rotation.newest)) continue;
    constexpr size_t longest_age = 3;
    if (end - mark - 1 <= longest_age) {
      // Any other mark before a small number is more likely to be before a rank.
      if (name[mark] != '.') continue;
      std::from_chars(name.data() + mark + 1, name.data() + end, rotation.age);
    }
    return rotation;
  }
  return std::nullopt;
}

std::vector<ListedFile> with_older_parts_first(const std::vector<ListedFile>& files) {
  std::set<std::string> paths;
  for (const ListedFile& file : files) paths.insert(file.path);
  std::map<std::string, std::map<std::pair<int64_t, std::string>, ListedFile>> older_parts;
  std::vector<ListedFile> others;
  for (const ListedFile& file : files) {
    const std::optional<Rotation> rotation = rotation_of(file.path, paths);
    if (rotation && !rotation_of(rotation->newest, paths)) {
      older_parts[rotation->newest].emplace(std::pair(-rotation->age, file.path), file);
    } else {
      others.push_back(file);
    }
  }
  std::vector<ListedFile> ordered;
  for (const ListedFile& file : others) {
    int64_t last_age = 0;
    for (const auto& [key, part] : older_parts[file.path]) {
      const int64_t age = -key.first;
      ordered.emplace_back(part).follows_gap = last_age > age + 1;
      last_age = age;
    }
    ordered.emplace_back(file).follows_gap = last_age > 1;
  }
  return ordered;
}

}  // namespace

std::vector<ListedFile> list_files(const std::vector<std::string>& paths) {
  std::set<fs::path> seen;
  std::vector<ListedFile> files;
  if (std::ranges::count(paths, standard_input) > 1)
    throw InputError("standard input can be read only once");
  for (const std::string& path : paths) {
    if (path == standard_input) {
      files.push_back({path});
      continue;
    }
    std::error_code failure;
    const bool is_new = !seen.contains(fs::canonical(path, failure));
    const size_t before = files.size();
    add_files(path, /*is_named=*/true, seen, files);
    if (is_new && files.size() == before && (files.empty() || fs::is_empty(path, failure)))
      throw InputError(text("{} holds no files", path));
  }
  return with_older_parts_first(files);
}

std::optional<NumberedName> numbered_name(const std::string& path) {
  const std::string name = fs::path(path).filename().string();
  const size_t last = name.find_last_of(numerals);
  if (last == std::string::npos) return std::nullopt;
  const size_t first = name.find_last_not_of(numerals, last) + 1;
  NumberedName cut{.before = name.substr(0, first),
                   .number = std::numeric_limits<int64_t>::max(),
                   .after = name.substr(last + 1)};
  std::from_chars(name.data() + first, name.data() + last + 1, cut.number);
  return cut;
}

}  // namespace shardcheck::traces
