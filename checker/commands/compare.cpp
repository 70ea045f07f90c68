#include "checker/commands/compare.hpp"

#include <charconv>
#include <filesystem>

#include "checker/commands/check.hpp"
#include "checker/commands/sides.hpp"
#include "core/base/stopwatch.hpp"
#include "core/tensor/tensor_file.hpp"

namespace shardcheck {
namespace {

namespace fs = std::filesystem;

bool is_spec(const std::string& path) {
  const std::string ending = lower_case(fs::path(path).extension().string());
  std::error_code ignored;
  return !fs::is_directory(path, ignored) &&
         (ending == ".yaml" || ending == ".yml" || ending == ".json");
}

// A plain file as the record of one rank. An `.npy` file's tensor has an empty name.
Record record_of_tensor_file(const std::string& path) {
  Record record{.mesh = Mesh(), .has_calls = false};
  RankRecord& own = record.ranks[0];
  own.end.how = RankEnd::How::finished;
  const TensorFile file = read_tensor_file(path);
  for (const auto& [key, type] : file.unsupported)
    own.end.unrecorded.push_back(text("`{}`, as its type `{}` is not supported", key, type));
  for (const auto& [key, tensor] : file.tensors) {
    RecordedPiece piece{parse_tensor_id(key), tensor};
    piece.placement = Placement::replicated(tensor.ndim());
    uint16_t step = 0;
    const auto [end, failure] = std::from_chars(key.data(), key.data() + key.size(), step);
    if (failure == std::errc() && key.starts_with(text("{}/", step))) {
      piece.step = step;
      piece.id = parse_tensor_id(key.substr(size_t(end - key.data()) + 1));
    }
    own.steps = std::max(own.steps, piece.step + 1);
    own.pieces.push_back(std::move(piece));
  }
  return record;
}

Side read_side(const std::string& path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) return {path, read_record(path)};
  if (path.ends_with(".jsonl"))
    throw InputError(text("{} is one file of a record", path), "give the folder that holds it");
  return {.name = path, .record = record_of_tensor_file(path), .is_plain = true};
}

// An .npy file's tensor stands for the other side's only tensor, or else goes by the file's name.
void name_lone_tensor(Side& side, const Side* other) {
  if (!side.is_plain) return;
  std::vector<RecordedPiece>& pieces = side.record.ranks.at(0).pieces;
  if (pieces.size() != 1 || pieces[0].id != TensorId()) return;
  pieces[0].id = parse_tensor_id(fs::path(side.name).stem().string());
  const std::vector<RecordedTensor> others =
      other ? recorded_tensors(other->record) : std::vector<RecordedTensor>{};
  if (others.size() != 1 || others[0].probe.tensor == TensorId()) return;
  pieces[0].id = others[0].probe.tensor;
  pieces[0].step = others[0].step_of_use();
}

Spec read_one_case(const std::string& path, const Settings& pinned, Result& result) {
  const Yaml document = load_document(path);
  const Settings settings = only_case(document, pinned, "compare");
  result.settings = blank_result(path, settings).settings;
  return read_spec(with_settings(document, settings));
}

std::string listed(std::vector<std::string> names) {
  constexpr size_t most_names = 6;
  const size_t count = names.size();
  if (count <= most_names) return join(names, ", ");
  names.resize(most_names);
  return text("{} and {} more", join(names, ", "), count - most_names);
}

// The ranks that finished, but before a step in which others give a tensor that they used to give.
// A last pass that one rank makes alone, to evaluate, leaves only optional and updated ones.
std::vector<int> ranks_with_fewer_steps(const Record& record) {
  std::map<TensorId, int> last_step;
  for (const auto& [rank, own] : record.ranks) {
    for (const RecordedPiece& piece : own.pieces) {
      if (!piece.is_optional && !piece.updated)
        last_step[piece.id] = std::max(last_step[piece.id], piece.step);
    }
  }
  std::vector<int> ranks;
  for (const auto& entry : record.ranks) {
    const RankRecord& own = entry.second;
    if (std::ranges::any_of(own.pieces, [&](const RecordedPiece& piece) {
          return last_step[piece.id] >= own.steps;
        }))
      ranks.push_back(entry.first);
  }
  return ranks;
}

void give_verdict(const std::vector<Side>& sides, const Coverage& coverage,
                  const CompareOptions& options, Result& result) {
  std::vector<std::string> obstacles;
  std::vector<std::string> unrecorded;
  for (const Side& side : sides) {
    if (const std::vector<int> cut = side.record.ranks_cut_short(); !cut.empty())
      obstacles.push_back(text("{} is cut short, on {}", side.name, rank_ranges(cut)));
    if (const std::vector<int> early = ranks_with_fewer_steps(side.record); !early.empty()) {
      obstacles.push_back(text("{} has {}, but fewer on {}", side.name,
                               counted(side.record.steps(), "step"), rank_ranges(early)));
    }
    for (const auto& [rank, own] : side.record.ranks) {
      for (const std::string& what : own.end.unrecorded) {
        const std::string words = text("the record of {} lacks {}", side.name, what);
        if (std::ranges::count(unrecorded, words) == 0) unrecorded.push_back(words);
      }
    }
    if (!side.record.partial) continue;
    result.verdict.notes.push_back(text("{} holds {} of {}", side.name,
                                        rank_ranges(side.record.ranks_held()),
                                        side.record.mesh.rank_count()));
  }
  const bool is_cut_short = !obstacles.empty();
  for (const auto& [why, gap] : coverage.gaps) {
    (gap.matters && !options.common_only && !is_cut_short ? obstacles : result.verdict.notes)
        .push_back(text("not compared, as {}: {}", why, listed(gap.names)));
  }
  std::string hint = obstacles.empty() || is_cut_short ? "" : options.hint_for_gaps;
  if (coverage.doubt) obstacles.push_back(*coverage.doubt);
  obstacles.insert(obstacles.end(), unrecorded.begin(), unrecorded.end());
  if (coverage.tensors == 0 && coverage.calls == 0 && result.verdict.findings.empty()) {
    obstacles.emplace_back("no tensor and no call could be compared");
    hint.clear();
  }
  result.verdict.notes.push_back(
      text("compared {}", counted(coverage.tensors, "tensor")) +
      (options.compares_calls ? " and " + counted(coverage.calls, "call") : ""));
  if (!result.verdict.findings.empty()) {
    result.verdict.status = Status::fail;
    result.verdict.notes.insert(result.verdict.notes.begin(), obstacles.begin(), obstacles.end());
  } else if (!obstacles.empty()) {
    result.verdict.status = Status::inconclusive;
    result.verdict.error = InputError(join(obstacles, "\n"), hint);
  }
}

void compare(const std::string& first, const std::string& second, const CompareOptions& options,
             Result& result) {
  if (is_spec(second))
    throw InputError(text("{} is a spec, which can only come first", second),
                     "write: shardcheck compare SPEC RECORD");
  if (!is_spec(first) && !options.settings.empty())
    throw InputError(text("--set is for a spec, and {} is none", first));
  Coverage coverage;
  std::vector<Side> sides;
  if (!is_spec(first)) sides.push_back(read_side(first));
  sides.push_back(read_side(second));
  result.mesh = sides.back().record.mesh;
  if (is_spec(first)) {
    name_lone_tensor(sides[0], nullptr);
    compare_with_spec(read_one_case(first, options.settings, result), sides[0], options, coverage,
                      result);
  } else {
    name_lone_tensor(sides[0], &sides[1]);
    name_lone_tensor(sides[1], &sides[0]);
    compare_records(sides[0], sides[1], options, coverage, result);
  }
  give_verdict(sides, coverage, options, result);
}

}  // namespace

Result compare_sides(Side first, Side second, const CompareOptions& options) {
  Result result{.spec = text("{} against {}", second.name, first.name), .mesh = second.record.mesh};
  std::vector<Side> sides;
  sides.push_back(std::move(first));
  sides.push_back(std::move(second));
  Coverage coverage;
  compare_records(sides[0], sides[1], options, coverage, result);
  give_verdict(sides, coverage, options, result);
  return result;
}

Result compare_paths(const std::string& first, const std::string& second,
                     const CompareOptions& options) {
  const Stopwatch stopwatch;
  Result result{text("{} against {}", second, first)};
  try {
    compare(first, second, options, result);
  } catch (const std::exception&) {
    result = result_of_exception(std::move(result));
  }
  result.seconds.compare = result.seconds.total = stopwatch.seconds();
  return result;
}

}  // namespace shardcheck
