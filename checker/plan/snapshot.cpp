#include "checker/plan/snapshot.hpp"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <limits>

#include "checker/plan/rank_classes.hpp"
#include "compiler/syntax/yaml.hpp"
#include "core/base/files.hpp"
#include "core/base/platform/file_guards.hpp"

namespace shardcheck {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view header = "shardcheck snapshot, version ";
constexpr std::string_view format_version = "2";
constexpr size_t most_snapshot_bytes = size_t{1} << 30;
constexpr const char* sent = "bytes sent";
constexpr const char* peak = "peak memory";
constexpr const char* order = "order";
constexpr const char* terms_fact = "terms";

bool is_known_version(std::string_view version) {
  return version == "1" || version == format_version;
}

std::string on_one_line(std::string words) {
  std::ranges::replace_if(
      words, [](char letter) { return uint8_t(letter) < ' '; }, ' ');
  return valid_utf8(trimmed(words));
}

// The hash covers those that are left out. A record may name a type in any way, and a colon would
// end the row's name.
std::string terms_text(const std::set<std::string>& distinct) {
  constexpr size_t most_shown = 4;
  std::vector<std::string> shown(distinct.begin(), distinct.end());
  if (shown.size() > most_shown) {
    shown.resize(most_shown);
    shown.emplace_back("...");
  }
  std::string words = join(shown, "; ");
  std::erase(words, ':');
  return on_one_line(words);
}

std::string growth(double before, double now) {
  if (before == 0) return "+" + byte_size(now);
  const double percent = 100 * (now - before) / before;
  return std::fabs(percent) >= 10 ? text("{:+.0f}%", percent) : text("{:+.2g}%", percent);
}

bool is_count(std::string_view word, size_t most_digits = 29) {
  return !word.empty() && word.size() <= most_digits &&
         word.find_first_not_of("0123456789") == word.npos;
}

// What comes before the first `mark`, and what comes after it.
std::pair<std::string, std::string> cut_at(std::string_view words, std::string_view mark) {
  const size_t at = std::min(words.find(mark), words.size());
  return {std::string(trimmed(words.substr(0, at))),
          std::string(trimmed(words.substr(std::min(at + mark.size(), words.size()))))};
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
    if (offset == 0 && !is_known_version(trimmed(line.substr(header.size()))))
      throw InputError(location,
                       text("this shardcheck reads snapshots up to version {}", format_version),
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
  if (const bool is_hash = name == order || name == terms_fact;
      is_hash || name == sent || name == peak) {
    require(is_hash || is_count(value));
    entry->classes.back().facts[name] = value;
    return;
  }
  const auto [count, call] = cut_at(name, " x ");
  const auto [bytes, rest] = cut_at(value, " ");
  const auto [unit, terms] = cut_at(rest, " of ");
  require(is_count(count, std::numeric_limits<int64_t>::digits10) && !call.empty() &&
          is_count(bytes) && unit == "bytes");
  entry->classes.back().rows.push_back(
      {.call = call, .count = std::stoll(count), .bytes = std::stod(bytes), .terms = terms});
}

bool Snapshot::Entry::has_terms() const {
  return std::ranges::any_of(classes, [](const Class& ranks) {
    return ranks.facts.contains(terms_fact) ||
           std::ranges::any_of(ranks.rows, [](const Row& row) { return !row.terms.empty(); });
  });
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

Snapshot::Entry Snapshot::entry_of(const Result& result, bool with_terms) {
  Entry entry;
  for (const RankClass& ranks : rank_classes(result)) {
    Class& added = entry.classes.emplace_back(Class{rank_ranges(ranks.ranks)});
    added.facts = {{sent, text("{:.0f}", ranks.bytes_sent)}, {order, text("{:08x}", ranks.order)}};
    if (ranks.peak_memory) added.facts[peak] = text("{:.0f}", *ranks.peak_memory);
    if (with_terms) added.facts[terms_fact] = text("{:08x}", ranks.terms_hash);
    std::map<std::string, std::set<std::string>> terms;
    for (const CallTotal& call : ranks.calls) {
      const std::string words =
          on_one_line(call.op + (call.serves.empty() ? "" : " for " + call.serves) +
                      (call.phase.empty() ? "" : " in " + call.phase));
      auto row = std::ranges::find(added.rows, words, &Row::call);
      if (row == added.rows.end()) row = added.rows.insert(row, {words});
      row->count += call.count;
      row->bytes += call.bytes;
      if (with_terms) terms[words].insert(call.terms.begin(), call.terms.end());
    }
    for (Row& row : added.rows) row.terms = terms_text(terms[row.call]);
  }
  return entry;
}

std::vector<std::string> Snapshot::changes(const std::vector<Row>& before,
                                           const std::vector<Row>& now) {
  std::vector<std::string> found;
  for (const Row& row : now) {
    const auto old = std::ranges::find(before, row.call, &Row::call);
    if (old == before.end() || row.count != old->count) {
      found.push_back(
          text("{:+} {}", row.count - (old == before.end() ? 0 : old->count), row.call));
    } else if (row.terms != old->terms) {
      found.push_back(text("{} has {}, in place of {}", row.call, row.terms, old->terms));
    } else if (row.bytes != old->bytes) {
      found.push_back(text("{} bytes in {}", growth(old->bytes, row.bytes), row.call));
    }
  }
  for (const Row& row : before) {
    if (std::ranges::count(now, row.call, &Row::call) == 0)
      found.push_back(text("-{} {}", row.count, row.call));
  }
  return found;
}

std::vector<std::string> Snapshot::changes(const Class& before, const Class& now) {
  std::vector<std::string> found = changes(before.rows, now.rows);
  // A hash differs after any change to the calls, so it is mentioned only if nothing else shows it.
  bool is_explained = !found.empty();
  for (const auto& [name, value] : now.facts) {
    const auto old = before.facts.find(name);
    if (old == before.facts.end()) {
      found.push_back(text("the snapshot lacks `{}`", name));
    } else if (old->second == value) {
      continue;
    } else if (name == sent || name == peak) {
      found.push_back(text("{} {}", growth(std::stod(old->second), std::stod(value)), name));
    } else if (!std::exchange(is_explained, true)) {
      found.emplace_back(
          name == order
              ? "the same calls in another order"
              : "the same calls, but some with another peer, group, size, type, reduction or root");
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
  const auto before = entries_.find(key_of(result));
  const bool has_terms = before == entries_.end() || before->second.has_terms();
  const Entry now = entry_of(result, has_terms);
  if (now.classes.empty()) {
    if (result.verdict.status != Status::pass) return;
    result.verdict.status = Status::inconclusive;
    result.verdict.error = InputError("only a spec or a record can be held against a snapshot");
    return;
  }
  if (!has_terms) {
    result.verdict.notes.push_back(
        text("its entry in {} is of version 1, which holds no types, reductions, roots or peers: "
             "renew it with --update-snapshot",
             path_));
  }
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
  if (Entry entry = entry_of(result, true); !entry.classes.empty())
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
      for (const Row& row : ranks.rows) {
        out += text("  {} x {}: {:.0f} bytes{}\n", row.count, row.call, row.bytes,
                    row.terms.empty() ? "" : " of " + row.terms);
      }
      for (const auto& [name, value] : ranks.facts) out += text("  {}: {}\n", name, value);
    }
  }
  write_file(path_, out);
}

}  // namespace shardcheck
