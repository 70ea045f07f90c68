#include "core/comm/record/record.hpp"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "core/base/error.hpp"
#include "core/base/files.hpp"
#include "core/base/outputs.hpp"
#include "core/tensor/tensor_file.hpp"

namespace shardcheck {
namespace {

namespace fs = std::filesystem;

std::optional<int> rank_of_file(std::string_view name, std::string_view ending) {
  constexpr std::string_view prefix = "rank-";
  if (!name.starts_with(prefix)) return std::nullopt;
  int rank = -1;
  std::from_chars(name.data() + prefix.size(), name.data() + name.size(), rank);
  if (rank < 0 || name != text("{}{}{}", prefix, rank, ending)) return std::nullopt;
  return rank;
}

bool holds_recorded_lines(const std::string& path) {
  std::ifstream file(path);
  std::string line;
  std::getline(file, line);
  const auto header = nlohmann::json::parse(line, nullptr, false);
  return header.contains("format") && header["format"] == record_format;
}

// Pieces with no mark of their own are ours if the rank's lines are, and mention a tensor.
bool holds_recorded_pieces(const std::string& path) {
  if (safetensors_format(path) == record_format) return true;
  const std::string lines = fs::path(path).replace_extension(".jsonl").string();
  if (!holds_recorded_lines(lines)) return false;
  std::ifstream file(lines);
  for (std::string line; std::getline(file, line);) {
    const auto event = nlohmann::json::parse(line, nullptr, false);
    if (event.contains("event") && event["event"] == "tensor") return true;
  }
  return false;
}

}  // namespace

TensorId RecordedCall::tensor() const {
  return phase == "backward" && !serves.empty() ? gradient_of(serves) : parse_tensor_id(serves);
}

std::vector<int> RecordedCall::matched_ranks(int rank) const {
  if (!is_transfer()) return *group;
  return terms.kind == Collective::send ? std::vector{rank, peer} : std::vector{peer, rank};
}

std::string to_string(const RecordedCall& call) {
  const CallTerms& terms = call.terms;
  std::string words(terms.info().name);
  if (terms.count && terms.dtype) words += text(" of {} {}", *terms.count, *terms.dtype);
  if (call.is_transfer())
    return words + text(" {} rank {}", terms.kind == Collective::send ? "to" : "from", call.peer);
  if (terms.op) words += text(", op={}", *terms.op);
  if (terms.root) words += text(", root={}", *terms.root);
  if (!terms.sent.empty()) words += text(", sending {}", terms.sent);
  if (!terms.received.empty()) words += text(", receiving {}", terms.received);
  const std::vector<int>& group = *call.group;
  return words + ", among " +
         (std::ranges::is_sorted(group) ? rank_ranges(group)
                                        : text("ranks {}", Shape(group.begin(), group.end())));
}

std::string with_origin(const RecordedCall& call) {
  std::string words = to_string(call);
  if (!call.serves.empty()) words += ", for " + call.serves;
  if (!call.source.file.empty()) words += text(" ({}:{})", call.source.file, call.source.line);
  return words;
}

std::vector<int> Record::ranks_held() const {
  std::vector<int> held;
  held.reserve(ranks.size());
  for (const auto& [rank, own] : ranks) held.push_back(rank);
  return held;
}

std::vector<int> Record::ranks_cut_short() const {
  std::vector<int> cut;
  for (int rank = 0; rank < mesh.rank_count(); ++rank) {
    const auto found = ranks.find(rank);
    if (found == ranks.end() ? !partial : !found->second.end.finished()) cut.push_back(rank);
  }
  return cut;
}

int Record::steps() const {
  int most = 0;
  for (const auto& [rank, own] : ranks) most = std::max(most, own.steps);
  return most;
}

bool Record::has_calls_between_ranks() const {
  for (const auto& [rank, own] : ranks) {
    for (const RecordedCall& call : own.calls) {
      if (call.is_transfer() ? call.peer != rank : call.group->size() > 1) return true;
    }
  }
  return false;
}

std::string rank_file(const std::string& folder, int rank, std::string_view ending) {
  return fs::path(folder) / text("rank-{}{}", rank, ending);
}

std::vector<int> ranks_with_files(const std::string& folder, std::string_view ending) {
  std::vector<int> ranks;
  std::error_code failure;
  for (fs::directory_iterator entry(folder, failure), end; !failure && entry != end;
       entry.increment(failure)) {
    if (const auto rank = rank_of_file(entry->path().filename().string(), ending))
      ranks.push_back(*rank);
  }
  if (failure) throw InputError(text("cannot list {}: {}", folder, failure.message()));
  std::ranges::sort(ranks);
  return ranks;
}

std::unique_ptr<FolderLock> clear_record(const std::string& folder) {
  std::error_code failure;
  fs::create_directories(folder, failure);
  auto lock = std::make_unique<FolderLock>(folder);
  // All are looked at before any is deleted. Pieces go first, as their lines may vouch for them.
  std::vector<std::string> files;
  for (const auto& [ending, format] :
       {std::pair(".safetensors", OutputFormat{"part of a record", holds_recorded_pieces}),
        {".jsonl", {"part of a record", holds_recorded_lines}}}) {
    for (const int rank : failure ? std::vector<int>{} : ranks_with_files(folder, ending))
      require_replaceable(files.emplace_back(rank_file(folder, rank, ending)), format);
  }
  for (const std::string& file : files) {
    if (!failure) fs::remove(file, failure);
  }
  if (failure) throw InputError(text("cannot write a record in {}: {}", folder, failure.message()));
  return lock;
}

}  // namespace shardcheck
