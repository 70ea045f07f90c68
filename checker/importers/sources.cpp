#include "checker/importers/sources.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <set>

#include "checker/importers/common/file_list.hpp"
#include "checker/importers/logs/fields.hpp"
#include "core/base/error.hpp"
#include "core/base/files.hpp"
#include "core/base/parallel.hpp"

namespace shardcheck::traces {
namespace {

namespace fs = std::filesystem;

constexpr size_t block_size = size_t{1} << 16;
constexpr size_t longest_line = size_t{1} << 20;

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
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  if (start.starts_with(byte_order_mark)) start.remove_prefix(byte_order_mark.size());
  start = trimmed(start);
  return start.starts_with('{') && trimmed(start.substr(1)).starts_with('"') &&
         !has(start, "NCCL INFO") && !has(start, "WorkNCCL(") && !has(start, "}\n{") &&
         !has(start, "}\r\n{");
}

// Compressed, or text in UTF-16. Unlike other binary files, it may well be a dump or a log.
bool is_packed(std::string_view start) {
  constexpr std::array<std::string_view, 6> marks{"\x1f\x8b", "\x28\xb5\x2f\xfd", "\xfd\x37zXZ",
                                                  "BZh91AY",  "\xff\xfe",         "\xfe\xff"};
  return std::ranges::any_of(marks, [&](std::string_view mark) { return start.starts_with(mark); });
}

// A log is never held whole, as it may be far larger than memory. A carriage return ends a line
// too, but line numbers count those only in a file that has no line feeds.
void read_log(std::ifstream& stream, const std::string& path, std::string pending,
              LogReader& reader) {
  reader.begin_file(path);
  const bool has_line_feeds = has(pending, "\n");
  bool is_new = true;
  for (size_t searched = 0;;) {
    size_t start = 0;
    for (size_t end = searched; end < pending.size(); ++end) {
      if (pending[end] != '\n' && pending[end] != '\r' && end - start < longest_line) continue;
      const bool is_break = pending[end] == '\n' || pending[end] == '\r';
      reader.read_line(std::string_view(pending).substr(start, end - start), is_new);
      is_new = pending[end] == '\n' || (is_break && !has_line_feeds);
      start = is_break ? end + 1 : end;
    }
    pending.erase(0, start);
    searched = pending.size();
    const std::string block = next_block(stream, path);
    if (block.empty()) break;
    pending += block;
  }
  if (!pending.empty()) reader.read_cut_line(pending, is_new);
}

std::optional<Dump> read_dump_file(const ListedFile& file) {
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

// A file that is named as the dumps are, but is none, shows a rank whose dump has been lost.
void find_lost_dumps(const std::vector<std::string>& others, Sources& sources) {
  std::set<std::pair<std::string, std::string>> patterns;
  std::set<int64_t> ranks;
  for (const Dump& dump : sources.dumps) {
    const NumberedName name = numbered_name(dump.path).value();
    patterns.emplace(name.before, name.after);
    ranks.insert(dump.rank);
  }
  for (const std::string& path : others) {
    const std::optional<NumberedName> name = numbered_name(path);
    if (!name || name->number >= most_ranks || ranks.contains(name->number)) continue;
    if (std::ranges::none_of(patterns, [&](const auto& pattern) {
          const auto& [before, after] = pattern;
          return name->before == before &&
                 (before.empty() ? name->after == after : name->after.starts_with(after));
        }))
      continue;
    sources.least_ranks = std::max(sources.least_ranks, int(name->number) + 1);
    sources.doubts.push_back(
        text("{} is named as the dump of rank {}, but is empty or no dump", path, name->number));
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
  std::vector<ListedFile> dump_files;
  std::vector<std::string> others;
  LogReader reader;
  for (const ListedFile& file : list_files(paths)) {
    if (!file.is_readable) {
      sources.doubts.push_back(text("{} is not a file that can be read", file.path));
      continue;
    }
    std::ifstream stream(file.path, std::ios::binary);
    std::string start = next_block(stream, file.path);
    std::error_code ignored;
    if (is_pickle(start) || is_json(start)) {
      if (!fs::is_regular_file(file.path, ignored))
        throw InputError(
            text("cannot read {}: a dump must be a file named for its rank", file.path));
      dump_files.push_back(file);
      continue;
    }
    others.push_back(file.path);
    if (!is_packed(start) && (start.find('\0') == std::string::npos || has(start, "NCCL"))) {
      if (file.follows_gap) {
        reader.leave_gap();
        sources.doubts.push_back(text("the part of the log before {} is missing", file.path));
      }
      read_log(stream, file.path, std::move(start), reader);
    } else if (file.is_named) {
      throw InputError(text("cannot read {}: it is neither a dump nor UTF-8 text", file.path),
                       "unpack it first, if it is compressed");
    } else if (is_packed(start)) {
      sources.doubts.push_back(text("{} is compressed or in UTF-16, and is not read", file.path));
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
      others.push_back(dump_files[i].path);
    }
  }
  find_lost_dumps(others, sources);
  return sources;
}

}  // namespace shardcheck::traces
