#include "checker/importers/sources.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <set>

#include "checker/importers/logs/fields.hpp"
#include "core/base/error.hpp"
#include "core/base/files.hpp"
#include "core/base/parallel.hpp"

namespace shardcheck::traces {
namespace {

namespace fs = std::filesystem;

constexpr size_t block_size = size_t{1} << 16;
constexpr size_t longest_line = size_t{1} << 20;

struct File {
  std::string path;
  bool is_named = true;  // By the user, rather than found in a folder.
};

std::vector<File> files_in(const std::vector<std::string>& paths) {
  std::vector<File> files;
  for (const std::string& path : paths) {
    std::error_code failure;
    if (!fs::is_directory(path, failure)) {
      files.push_back({path});
      continue;
    }
    std::set<std::string> beneath;
    for (fs::recursive_directory_iterator entry(path, failure), end; !failure && entry != end;
         entry.increment(failure)) {
      std::error_code ignored;
      if (entry->is_regular_file(ignored)) beneath.insert(entry->path().string());
    }
    if (failure) throw InputError(text("cannot list {}: {}", path, failure.message()));
    if (beneath.empty()) throw InputError(text("{} holds no files", path));
    for (const std::string& file : beneath) files.push_back({.path = file, .is_named = false});
  }
  // A log read twice would seem to make every call twice.
  std::set<fs::path> seen;
  std::erase_if(files, [&](const File& file) {
    std::error_code failure;
    const fs::path real = fs::canonical(file.path, failure);
    return !failure && !seen.insert(real).second;
  });
  return files;
}

bool is_record(const std::string& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored) && !ranks_with_files(path, ".jsonl").empty();
}

std::string next_block(std::ifstream& stream, const std::string& path) {
  std::string block(block_size, '\0');
  stream.read(block.data(), block_size);
  if (stream.bad() || !stream.is_open())
    throw InputError(text("cannot read {}: {}", path, std::strerror(errno)));
  block.resize(size_t(stream.gcount()));
  return block;
}

bool is_pickle(std::string_view start) { return start.starts_with('\x80'); }

// A log's lines may be JSON too, or begin with a printed dict.
bool is_json(std::string_view start) {
  start = trimmed(start);
  return start.starts_with('{') && trimmed(start.substr(1)).starts_with('"') &&
         !has(start, "NCCL INFO") && !has(start, "WorkNCCL(") && !has(start, "}\n{") &&
         !has(start, "}\r\n{");
}

// A log is never held whole, as it may be far larger than memory.
void read_log(std::ifstream& stream, const std::string& path, std::string pending,
              LogReader& reader) {
  reader.begin_file(path);
  while (true) {
    size_t start = 0;
    for (size_t end = 0; (end = pending.find('\n', start)) != std::string::npos; start = end + 1)
      reader.read_line(std::string_view(pending).substr(start, end - start));
    pending.erase(0, std::max(start, pending.size() - std::min(pending.size(), longest_line)));
    const std::string block = next_block(stream, path);
    if (block.empty()) break;
    pending += block;
  }
  if (!pending.empty()) reader.read_line(pending);
}

std::optional<Dump> read_dump_file(const File& file) {
  const std::string bytes = read_file(file.path, most_dump_bytes);
  try {
    std::optional<Dump> dump =
        read_dump(is_pickle(bytes) ? parse_pickle(bytes) : parse_json(bytes));
    if (!dump && file.is_named)
      throw InputError("it has no `entries` or `pg_config`, so it is no Flight Recorder dump");
    if (!dump) return std::nullopt;
    dump->path = file.path;
    dump->rank = rank_in_name(file.path);
    return dump;
  } catch (const InputError& error) {
    throw InputError(text("cannot read {}: {}", file.path, error.what()),
                     "without this file, its rank counts as one that left no dump");
  }
}

}  // namespace

Sources read_sources(const std::vector<std::string>& paths) {
  Sources sources;
  if (std::ranges::any_of(paths, is_record)) {
    if (paths.size() > 1) throw InputError("a record is traced alone, with no other path");
    sources.record = read_record(paths[0]);
    if (!sources.record->has_calls) throw Unavailable(paths[0] + " is a record with no calls");
    return sources;
  }
  std::vector<File> dump_files;
  LogReader reader;
  for (const File& file : files_in(paths)) {
    std::ifstream stream(file.path, std::ios::binary);
    std::string start = next_block(stream, file.path);
    std::error_code ignored;
    if (is_pickle(start) || is_json(start)) {
      if (!fs::is_regular_file(file.path, ignored))
        throw InputError(
            text("cannot read {}: a dump must be a file named for its rank", file.path));
      dump_files.push_back(file);
    } else if (start.find('\0') == std::string::npos || has(start, "NCCL")) {
      read_log(stream, file.path, std::move(start), reader);
    } else if (file.is_named) {
      throw InputError(text("cannot read {}: it is neither a dump nor UTF-8 text", file.path),
                       "unpack it first, if it is compressed");
    } else {
      sources.skipped.push_back(file.path);
    }
  }
  sources.log = std::move(reader).finish();
  std::vector<std::optional<Dump>> dumps(dump_files.size());
  parallel_for(int64_t(dumps.size()), [&](int64_t i) { dumps[i] = read_dump_file(dump_files[i]); });
  for (size_t i = 0; i < dumps.size(); ++i) {
    if (std::optional<Dump>& dump = dumps[i]) {
      sources.dumps.push_back(std::move(*dump));
    } else {
      sources.skipped.push_back(dump_files[i].path);
    }
  }
  return sources;
}

}  // namespace shardcheck::traces
