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

Location locate(const SourceLine& source) {
  constexpr size_t most_bytes = size_t{16} << 20;
  if (source.file.empty() || source.line < 1) return {};
  std::string code;
  try {
    std::error_code ignored;
    if (fs::is_regular_file(source.file, ignored)) code = read_file(source.file, most_bytes);
  } catch (const InputError&) {
    code.clear();  // The name and the line are still worth showing.
  }
  std::erase(code, '\r');
  size_t offset = 0;
  for (int line = 1; line < source.line; ++line) {
    if (code.find('\n', offset) == std::string::npos) code += '\n';
    offset = code.find('\n', offset) + 1;
  }
  offset = std::min(code.find_first_not_of(" \t", offset), code.size());
  return {std::make_shared<const SourceFile>(SourceFile{source.file, std::move(code)}), offset};
}

SourceLine source_of(const Location& location) {
  return location ? SourceLine{location.file->path, location.line()} : SourceLine{};
}

TensorId RecordedCall::tensor() const {
  return phase == "backward" && !serves.empty() ? gradient_of(serves) : parse_tensor_id(serves);
}

void RecordedCall::drop_equal_counts() {
  for (Shape* counts : {&send_counts, &recv_counts}) {
    const auto members = int64_t(counts->size());
    if (members > 0 && count % members == 0 &&
        std::ranges::count(*counts, count / members) == members)
      counts->clear();
  }
}

std::string to_string(const RecordedCall& call) {
  std::string words = call.op;
  if (call.op != "barrier") words += text(" of {} {}", call.count, call.dtype);
  if (call.is_transfer())
    return words + text(" {} rank {}", call.op == "send" ? "to" : "from", call.peer);
  if (!call.reduce.empty()) words += ", op=" + call.reduce;
  if (call.peer >= 0) words += text(", root={}", call.peer);
  if (!call.send_counts.empty()) words += text(", sending {}", call.send_counts);
  if (!call.recv_counts.empty()) words += text(", receiving {}", call.recv_counts);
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

void clear_record(const std::string& folder) {
  std::error_code failure;
  fs::create_directories(folder, failure);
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
}

}  // namespace shardcheck
