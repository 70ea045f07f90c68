#include "checker/scripts/script_run.hpp"

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <set>

#include "core/comm/record/code_lines.hpp"
#include "core/tensor/tensor_file.hpp"

namespace shardcheck::scripts {
namespace {

constexpr int64_t most_of_anything = int64_t{1} << 40;
constexpr int most_steps = 1 << 30;

double real_of(const Field& field) {
  // JSON has no infinity and no NaN, so a number that may be one is written as a string.
  if (field && field.value->is_string()) return std::strtod(field.word().c_str(), nullptr);
  if (field && field.value->is_boolean()) return double(field.flag_or(false));
  return field.as(&Field::Json::is_number, "a number").get<double>();
}

template <class Enum, size_t Count>
Enum choice_of(const Field& field, const std::array<const char*, Count>& names) {
  const auto found = std::ranges::find(names, field.word());
  if (found == names.end()) throw InputError(text("`{}` cannot be `{}`", field.key, field.word()));
  return Enum(found - names.begin());
}

class ValuesReader {
 public:
  ValuesReader(ScriptRun& run, int rank) : run_(run), rank_(rank) {}

  void read(const Field& line) {
    if (line["format"]) {
      if (line["format"].word() != "shardcheck values" || line["version"].integer(0, 1 << 20) != 1)
        throw InputError("this is not version 1 of a script's values");
      return;
    }
    const std::string event = line["event"].word();
    const Event at{rank_, int(line["step"].integer(0, most_steps)), read_source(line)};
    if (event == "slot") {
      read_slot(at, line);
    } else if (event == "tensor") {
      read_piece(at, line);
    } else if (event == "output") {
      run_.outputs.push_back({at, line["name"].word(), line["values"].word(),
                              line["shape"].integers(most_of_anything), line["final"].word_or("")});
    } else if (event == "loss") {
      run_.losses.push_back({at, real_of(line["value"])});
    } else if (event == "layout") {
      run_.layout[{int(line["of_rank"].integer(0, 1 << 24)), line["name"].word()}] = {
          line["whole"].word(), line["positions"].word_or(""), line["guess"].flag_or(false)};
    } else if (event == "end") {
      run_.steps = std::max(run_.steps, int(line["steps"].integer(0, most_steps)));
      run_.is_cut |= line["cut"].flag_or(false);
    } else {
      read_clue(at, event == "clue" ? line["what"].word() : event, line);
    }
  }

 private:
  std::vector<int> ranks_of(const Field& field) const {
    const Shape ranks = field ? field.integers(run_.world() - 1) : Shape();
    return {ranks.begin(), ranks.end()};
  }

  void read_slot(const Event& at, const Field& line) {
    run_.slots[{rank_, line["name"].word()}] = {
        at,
        line["name"].word(),
        choice_of<Slot::Kind>(line["kind"], std::array{"param", "buffer", "loose"}),
        line["shape"].integers(most_of_anything),
        ranks_of(line["holders"]),
        line["named_at"] ? read_source(line["named_at"]) : SourceLine{}};
  }

  void read_piece(const Event& at, const Field& line) {
    Piece piece{at, line["name"].word()};
    const auto slot = run_.slots.find({rank_, piece.name});
    if (slot == run_.slots.end()) throw InputError(text("`{}` has no `slot`", piece.name));
    piece.role =
        choice_of<Role>(line["role"], std::array{"initial", "raw", "gradient", "state", "updated"});
    piece.state = line["key"].word_or("");
    piece.values = line["values"].word();
    piece.positions = line["positions"].word_or("");
    piece.partial = line["partial"] ? line["partial"].integer(1, run_.world()) : 0;
    if (line["rate"]) piece.rate = real_of(line["rate"]);
    if (piece.source.file.empty()) piece.source = slot->second.source;
    run_.pieces.push_back(std::move(piece));
  }

  void read_clue(const Event& at, std::string what, const Field& line) {
    Clue clue{at, std::move(what)};
    for (const char* key : {"name", "kind", "digest", "why", "samples", "values"})
      clue.word += line[key].word_or("");
    for (const char* key : {"factor", "count", "averages", "has_state"}) {
      if (line[key]) clue.number = real_of(line[key]);
    }
    for (const Field& name : line["names"] ? line["names"].items() : std::vector<Field>())
      clue.names.push_back(name.word());
    clue.ranks = ranks_of(line["ranks"]);
    if (line["set_at"]) clue.set_at = line["set_at"].integer(0, 1 << 30);
    run_.clues.push_back(std::move(clue));
  }

  ScriptRun& run_;
  int rank_;
};

// A pipeline's rank may build the whole model, and use only its own stage.
void drop_unused_slots(ScriptRun& run) {
  std::set<std::pair<int, std::string>> used;
  for (const Piece& piece : run.pieces) {
    if (piece.role != Role::initial) used.emplace(piece.rank, piece.name);
  }
  std::erase_if(run.pieces, [&](const Piece& one) { return !used.contains({one.rank, one.name}); });
  std::erase_if(run.slots, [&](const auto& one) { return !used.contains(one.first); });
}

}  // namespace

std::vector<const Clue*> ScriptRun::clues_of(std::string_view what, std::optional<int> step) const {
  std::vector<const Clue*> found;
  for (const Clue& clue : clues) {
    if (clue.what == what && clue.step == step.value_or(clue.step)) found.push_back(&clue);
  }
  return found;
}

std::map<int, double> ScriptRun::losses_in(int step) const {
  std::map<int, double> sums;
  for (const Loss& loss : losses) {
    if (loss.step == step) sums[loss.rank] += loss.value;
  }
  return sums;
}

std::string ScriptRun::axis_between(int first, int second) const {
  if (mesh.axis_count() < 2) return {};
  Axes axes = mesh.long_axes();
  std::erase_if(axes, [&](int axis) {
    return mesh.coordinate(first, axis) == mesh.coordinate(second, axis);
  });
  return mesh.label(axes);
}

Tensor ScriptRun::load(const std::string& key) const {
  const auto path = std::filesystem::path(folder).parent_path() / "tensors" / key;
  return read_tensor_file(path.string()).tensors.at("");
}

ScriptRun read_script_run(const std::string& folder, const Mesh& mesh) {
  ScriptRun run{.folder = folder, .mesh = mesh};
  for (int rank = 0; rank < run.world(); ++rank) {
    const std::string path = text("{}/values-{}.jsonl", folder, rank);
    std::ifstream file(path);
    ValuesReader reader(run, rank);
    std::string line;
    // A rank that was stopped may have left half a line, or no file.
    for (int number = 1; std::getline(file, line) && !file.eof(); ++number) {
      try {
        const Field::Json parsed = Field::Json::parse(line, nullptr, false);
        if (!parsed.is_object()) throw InputError("this line is no JSON object");
        reader.read({&parsed, ""});
      } catch (const InputError& error) {
        throw InputError(text("{}:{}: {}", path, number, error.what()));
      }
    }
  }
  drop_unused_slots(run);
  return run;
}

}  // namespace shardcheck::scripts
