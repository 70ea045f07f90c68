#include "checker/importers/sources.hpp"

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>

#include "checker/importers/common/file_list.hpp"
#include "checker/importers/common/input_file.hpp"
#include "checker/importers/logs/log_reader.hpp"
#include "core/base/error.hpp"
#include "core/base/parallel.hpp"

namespace shardcheck::traces {
namespace {

namespace fs = std::filesystem;

bool is_record(const std::string& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored) && !ranks_with_files(path, ".jsonl").empty();
}

bool is_pickle(std::string_view start) { return start.starts_with('\x80'); }

// A log's lines may be JSON too, or begin with a printed dict. A RAS report is read as a log.
bool is_json(std::string_view start) {
  skip(start, byte_order_mark);
  start = trimmed(start);
  return start.starts_with('{') && trimmed(start.substr(1)).starts_with('"') &&
         !has_any(start, {"NCCL INFO", "WorkNCCL(", "}\n{", "}\r\n{", "\"communicators_count\"",
                          "\"collective_counts\""});
}

// An archive, compressed in some other way than by gzip, or text in UTF-16. Unlike other binary
// files, it may well hold a dump or a log.
bool is_packed(std::string_view start) {
  constexpr std::array<std::string_view, 6> marks{"\x1f\x8b", "\x28\xb5\x2f\xfd", "\xfd\x37zXZ",
                                                  "BZh91AY",  "\xff\xfe",         "\xfe\xff"};
  constexpr size_t tar_mark = 257;
  return std::ranges::any_of(marks,
                             [&](std::string_view mark) { return start.starts_with(mark); }) ||
         (has(start, {"\0", 1}) && start.size() > tar_mark &&
          start.substr(tar_mark).starts_with("ustar"));
}

// A file on a network's disk may have runs of zeros.
bool is_log(std::string_view start) {
  return !is_packed(start) &&
         (!has(start, {"\0", 1}) || has_any(start, {"NCCL", "[rank", "Traceback (most"}));
}

// A log is never held whole, as it may be far larger than memory.
void read_log(InputFile& input, std::string_view start, LogReader& reader) {
  reader.begin_file(input.name(), start);
  for (auto block = input.next_block(); !block.empty(); block = input.next_block())
    reader.read_block(block);
  reader.end_file();
}

std::string bytes_of_dump(const std::string& path) {
  InputFile input(path);
  std::string bytes;
  for (auto block = input.next_block(); !block.empty(); block = input.next_block()) {
    if (bytes.append(block).size() > most_dump_bytes)
      throw InputError(text("cannot read {}: it is over {}", path, byte_size(most_dump_bytes)));
  }
  if (!input.damage().empty()) throw InputError(text("cannot read {}: {}", path, input.damage()));
  return bytes;
}

std::optional<Dump> read_dump_file(const ListedFile& file) {
  const std::string bytes = bytes_of_dump(file.path);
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
    InputFile input(file.path);
    const std::string_view start = input.next_block();
    std::error_code ignored;
    if (is_pickle(start) || is_json(start)) {
      if (file.path == standard_input || !fs::is_regular_file(file.path, ignored))
        throw InputError(
            text("cannot read {}: a dump must be a file named for its rank", input.name()));
      dump_files.push_back(file);
      continue;
    }
    others.push_back(file.path);
    if (start.empty() && !input.damage().empty() && file.is_named)
      throw InputError(text("cannot read {}: {}", input.name(), input.damage()));
    if (is_log(start)) {
      if (file.follows_gap) {
        reader.leave_gap();
        sources.doubts.push_back(text("the part of the log before {} is missing", file.path));
      }
      read_log(input, start, reader);
      if (!input.damage().empty())
        sources.doubts.push_back(
            text("{} is not read to its end: {}", input.name(), input.damage()));
    } else if (file.is_named) {
      throw InputError(text("cannot read {}: it is neither a dump nor UTF-8 text", input.name()),
                       "unpack it first, if it is an archive, or is compressed other than by gzip");
    } else if (is_packed(start) || input.is_compressed()) {
      sources.doubts.push_back(
          text("{} is an archive, compressed or in UTF-16, and is not read", file.path));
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
