#include "checker/plan/snapshot.hpp"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <sstream>

#include "checker/plan/rank_classes.hpp"
#include "compiler/syntax/yaml.hpp"
#include "core/base/files.hpp"
#include "core/base/platform/file_guards.hpp"

namespace shardcheck {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view header = "shardcheck snapshot, version ";
constexpr std::string_view format_version = "1";
constexpr size_t most_snapshot_bytes = size_t{1} << 30;
constexpr const char* sent = "bytes sent";
constexpr const char* peak = "peak memory";
constexpr const char* order = "order";

std::string on_one_line(std::string words) {
  std::ranges::replace_if(
      words, [](char letter) { return uint8_t(letter) < ' '; }, ' ');
  return std::string(trimmed(words));
}

std::string growth(double before, double now) {
  if (before == 0) return "+" + byte_size(now);
  const double percent = 100 * (now - before) / before;
  return std::fabs(percent) >= 10 ? text("{:+.0f}%", percent) : text("{:+.2g}%", percent);
}

bool is_count(std::string_view word) {
  constexpr size_t most_digits = 30;
  return !word.empty() && word.size() < most_digits &&
         word.find_first_not_of("0123456789") == word.npos;
}

}  // namespace

// A snapshot is read before it is updated, which refuses any other file and gives the line.
const OutputFormat snapshot_format{"a snapshot", [](const std::string& /*path*/) { return true; }};

Snapshot::Snapshot(std::string path) : path_(std::move(path)) {
  if (std::error_code ignored; !fs::exists(path_, ignored)) return;
  const auto file = decode_source(path_, read_file(path_, most_snapshot_bytes));
  if (file->text.empty()) return;
  Entry* entry = nullptr;
  size_t offset = 0;
  for (const std::string& line : split(file->text, '\n')) {
    const Location location{file, offset, line.size()};
    if (offset == 0 && !line.starts_with(header))
      throw InputError(location, "this is not a snapshot",
                       text("it must begin with `{}{}`", header, format_version));
    if (offset == 0 && trimmed(line).substr(header.size() - 1) != text(" {}", format_version))
      throw InputError(location,
                       text("this shardcheck reads snapshots of version {}", format_version),
                       "a later version needs a later shardcheck");
    if (offset > 0 && !trimmed(line).empty()) read_line(location, entry);
    offset += line.size() + 1;
  }
}

void Snapshot::read_line(const Location& line, Entry*& entry) {
  const std::string words(trimmed(line.source()));
  const auto require = [&](bool holds) {
    if (!holds)
      throw InputError(line, "cannot read this line of the snapshot",
                       "restore the file, or delete it and write it again with --update-snapshot");
  };
  if (words.starts_with('[') && words.ends_with(']')) {
    const auto [added, is_new] =
        entries_.try_emplace(words.substr(1, words.size() - 2), Entry{line});
    require(is_new);
    entry = &added->second;
    return;
  }
  require(entry);
  if (words.starts_with("rank")) return entry->classes.push_back({words});
  const size_t colon = words.rfind(": ");
  require(!entry->classes.empty() && colon != std::string::npos);
  const std::string name = words.substr(0, colon);
  const std::string value = words.substr(colon + 2);
  if (name == sent || name == peak || name == order) {
    require(name == order || is_count(value));
    entry->classes.back().facts[name] = value;
    return;
  }
  Row row;
  std::istringstream parts(name);
  std::string times;
  const std::vector<std::string> amount = split(value, ' ');
  require(parts >> row.count >> times >> std::ws && times == "x" && std::getline(parts, row.call) &&
          amount.size() == 2 && is_count(amount[0]) && amount[1] == "bytes");
  row.bytes = std::stod(amount[0]);
  entry->classes.back().rows.push_back(std::move(row));
}

// Paths are from the snapshot's folder, so it does not matter where the command is run.
std::string Snapshot::key_of(const Result& result) const {
  const fs::path folder = fs::absolute(path_).lexically_normal().parent_path();
  fs::path spec = fs::absolute(result.spec).lexically_normal();
  if (!spec.has_filename()) spec = spec.parent_path();
  std::string key = spec.lexically_relative(folder).generic_string();
  for (const auto& [name, value] : std::map(result.settings.rbegin(), result.settings.rend()))
    key += text(" {}={}", name, value);
  return on_one_line(key);
}

Snapshot::Entry Snapshot::entry_of(const Result& result) {
  Entry entry;
  for (const RankClass& ranks : rank_classes(result)) {
    Class& added = entry.classes.emplace_back(Class{rank_ranges(ranks.ranks)});
    added.facts = {{sent, text("{:.0f}", ranks.bytes_sent)}, {order, text("{:08x}", ranks.order)}};
    if (ranks.peak_memory) added.facts[peak] = text("{:.0f}", *ranks.peak_memory);
    for (const CallTotal& call : ranks.calls) {
      const std::string words =
          on_one_line(call.op + (call.serves.empty() ? "" : " for " + call.serves) +
                      (call.phase.empty() ? "" : " in " + call.phase));
      auto row = std::ranges::find(added.rows, words, &Row::call);
      if (row == added.rows.end()) row = added.rows.insert(row, {words});
      row->count += call.count;
      row->bytes += call.bytes;
    }
  }
  return entry;
}

std::vector<std::string> Snapshot::changes(const Class& before, const Class& now) {
  std::vector<std::string> found;
  for (const Row& row : now.rows) {
    const auto old = std::ranges::find(before.rows, row.call, &Row::call);
    if (const int64_t more = row.count - (old == before.rows.end() ? 0 : old->count); more != 0) {
      found.push_back(text("{:+} {}", more, row.call));
    } else if (row.bytes != old->bytes) {
      found.push_back(text("{} bytes in {}", growth(old->bytes, row.bytes), row.call));
    }
  }
  for (const Row& row : before.rows) {
    if (std::ranges::count(now.rows, row.call, &Row::call) == 0)
      found.push_back(text("-{} {}", row.count, row.call));
  }
  const bool has_same_calls = found.empty();
  for (const auto& [name, value] : now.facts) {
    const auto old = before.facts.find(name);
    if (old == before.facts.end()) {
      found.push_back(text("the snapshot lacks `{}`", name));
    } else if (old->second != value && name != order) {
      found.push_back(text("{} {}", growth(std::stod(old->second), std::stod(value)), name));
    } else if (old->second != value && has_same_calls) {
      found.emplace_back("the same calls in another order");
    }
  }
  return found;
}

std::vector<std::string> Snapshot::changes(const Entry& before, const Entry& now) {
  std::vector<std::string> lines;
  if (before.classes.size() != now.classes.size())
    lines.push_back(
        text("{} kinds of rank, where there were {}", now.classes.size(), before.classes.size()));
  for (size_t i = 0; i < std::min(before.classes.size(), now.classes.size()); ++i) {
    const Class& ranks = now.classes[i];
    if (ranks.ranks != before.classes[i].ranks)
      lines.push_back(text("{} in place of {}", ranks.ranks, before.classes[i].ranks));
    for (const std::string& change : changes(before.classes[i], ranks))
      lines.push_back(ranks.ranks + ": " + change);
  }
  return lines;
}

void Snapshot::check(Result& result) const {
  constexpr size_t most_lines = 12;
  const Entry now = entry_of(result);
  if (now.classes.empty()) {
    if (result.verdict.status != Status::pass) return;
    result.verdict.status = Status::inconclusive;
    result.verdict.error = InputError("only a spec or a record can be held against a snapshot");
    return;
  }
  const auto before = entries_.find(key_of(result));
  Finding finding{FindingKind::sequence};
  if (before == entries_.end()) {
    finding.headline = text("the snapshot {} has no entry for it", path_);
    finding.fix = "Add one with --update-snapshot, and commit the file.";
  } else {
    std::vector<std::string> lines = changes(before->second, now);
    if (lines.empty()) return;
    if (const size_t count = lines.size(); count > most_lines) {
      lines.resize(most_lines);
      lines.push_back(text("and {} more", count - most_lines));
    }
    finding.headline = "the calls, bytes or memory differ from the snapshot";
    for (const std::string& line : lines) finding.details.push_back("  " + line);
    finding.location = before->second.location;
    finding.fix = "If the change is meant, run again with --update-snapshot, and commit the file.";
  }
  // The failure that the spec expects is not what is wrong with it.
  result.verdict.findings.insert(result.verdict.failed_as_expected ? result.verdict.findings.begin()
                                                                   : result.verdict.findings.end(),
                                 finding);
  result.verdict.failed_as_expected = false;
  if (result.verdict.status != Status::error) result.verdict.status = Status::fail;
}

void Snapshot::update(const Result& result) {
  if (Entry entry = entry_of(result); !entry.classes.empty())
    entries_[*updated_.insert(key_of(result)).first] = std::move(entry);
}

// Another run may have updated the file since it was read, so our entries go into what it has now.
void Snapshot::save() const {
  std::error_code ignored;
  const FolderLock lock(fs::weakly_canonical(fs::absolute(path_), ignored).parent_path().string());
  Snapshot latest(path_);
  for (const std::string& key : updated_) latest.entries_[key] = entries_.at(key);
  latest.write();
}

void Snapshot::write() const {
  std::string out = text("{}{}\n", header, format_version);
  for (const auto& [key, entry] : entries_) {
    out += text("\n[{}]\n", key);
    for (const Class& ranks : entry.classes) {
      out += ranks.ranks + "\n";
      for (const Row& row : ranks.rows)
        out += text("  {} x {}: {:.0f} bytes\n", row.count, row.call, row.bytes);
      for (const auto& [name, value] : ranks.facts) out += text("  {}: {}\n", name, value);
    }
  }
  write_file(path_, out);
}

}  // namespace shardcheck
