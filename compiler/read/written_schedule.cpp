// Schedules that are listed pass by pass, in the notation of torch.distributed.pipelining.
#include <algorithm>
#include <charconv>
#include <filesystem>

#include "compiler/read/reader.hpp"
#include "compiler/syntax/limits.hpp"
#include "core/base/error.hpp"
#include "core/base/files.hpp"
#include "core/base/outputs.hpp"

namespace shardcheck {
namespace {

using Entry = WrittenSchedule::Entry;

std::optional<int> whole_number(std::string_view digits) {
  int number = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (error != std::errc() || end != digits.data() + digits.size() || number < 0)
    return std::nullopt;
  return number;
}

void add_action(std::string_view word, const Location& location, WrittenSchedule& schedule) {
  constexpr std::string_view digits = "0123456789";
  const size_t start = std::min(word.find_first_not_of(digits), word.size());
  const size_t end = std::min(word.find_first_of(digits, start), word.size());
  const std::string kind = lower_case(word.substr(start, end - start));
  const std::optional<int> chunk = whole_number(word.substr(0, start));
  const std::optional<int> microbatch = whole_number(word.substr(end));
  if (chunk && (kind == "unshard" || kind == "reshard" || kind == "reduce_grad")) return;
  if (chunk && microbatch &&
      (kind == "send_f" || kind == "recv_f" || kind == "send_b" || kind == "recv_b")) {
    schedule.lists_transfers = true;
    return;
  }
  const size_t letter = kind.size() == 1 ? lower_case(pass_letters).find(kind) : std::string::npos;
  if (!chunk || !microbatch || letter == std::string::npos) {
    throw InputError(
        location, text("`{}` is no pass", word.substr(0, 40)),
        "write the chunk, the kind and the microbatch, as in 3F0. The kinds are F (forward), B "
        "(backward), and its parts I (the input's gradient) and W (the weights')");
  }
  schedule.of_stage.back().push_back({{*chunk, *microbatch, PassKind(letter)}, location});
}

// A cell is empty for a pause, and `(0F1;3B0)OVERLAP_F_B` for two passes that run interleaved.
void add_cell(std::string_view cell, const Location& location, WrittenSchedule& schedule) {
  constexpr std::string_view overlap = ")OVERLAP_F_B";
  cell = trimmed(cell);
  if (cell.empty()) return;
  if (!cell.starts_with('(') || !cell.ends_with(overlap))
    return add_action(cell, location, schedule);
  for (const std::string& part : split(cell.substr(1, cell.size() - 1 - overlap.size()), ';'))
    add_action(trimmed(part), location, schedule);
}

void add_row(const Location& location, WrittenSchedule& schedule) {
  schedule.of_stage.emplace_back();
  schedule.rows.push_back(location);
}

// No cell has a comma, so quotes, which a spreadsheet may add, only enclose.
WrittenSchedule read_csv(const std::string& path) {
  claim_input(path);
  const auto file = decode_source(path, read_file(path, limits::spec_bytes));
  WrittenSchedule schedule;
  size_t offset = 0;
  for (const std::string& line : split(file->text, '\n')) {
    if (!trimmed(line).empty()) add_row({file, offset, 1}, schedule);
    for (size_t at = offset; std::string cell : split(line, ',')) {
      const Location location{file, at, cell.size()};
      at += cell.size() + 1;
      std::erase(cell, '"');
      add_cell(cell, location, schedule);
    }
    offset += line.size() + 1;
  }
  return schedule;
}

class ScheduleCheck {
 public:
  explicit ScheduleCheck(const Spec& spec)
      : pipeline_(spec.pipeline.value()),
        microbatches_(spec.train ? spec.train->microbatches : 1),
        trains_(spec.train) {}

  void run() {
    const WrittenSchedule& written = pipeline_.written;
    for (size_t stage = 0; stage < written.of_stage.size(); ++stage) {
      if (written.of_stage[stage].empty())
        throw InputError(written.rows[stage], text("stage {} has no passes", stage));
      for (const Entry& entry : written.of_stage[stage]) add(entry, int(stage));
    }
    for (int microbatch = 0; microbatch < microbatches_; ++microbatch) {
      for (int chunk = 0; chunk < chunks(); ++chunk) require_all_of(chunk, microbatch);
    }
    for (const std::vector<Entry>& entries : written.of_stage) {
      for (const Entry& entry : entries) check_order(entry);
    }
  }

 private:
  int chunks() const { return int(pipeline_.layout.size()); }

  const Entry* find(Pass pass, PassKind kind) const {
    pass.kind = kind;
    const auto found = entries_.find(pass);
    return found == entries_.end() ? nullptr : found->second;
  }

  void add(const Entry& entry, int stage) {
    using enum PassKind;
    const Pass& pass = entry.pass;
    const auto refusal = [&](const std::string& why, const char* hint = "") {
      return InputError(entry.location, text("`{}` {}", pass, why), hint);
    };
    if (pass.chunk >= chunks())
      throw refusal(
          text("is of chunk {}, but `layout` has {}", pass.chunk, counted(chunks(), "chunk")));
    if (const int own = pipeline_.layout[pass.chunk]; own != stage)
      throw refusal(
          text("is in the list of stage {}, but chunk {} is on stage {}", stage, pass.chunk, own));
    if (pass.microbatch >= microbatches_) {
      throw refusal(text("is of microbatch {}, but `train.microbatches` is {}", pass.microbatch,
                         microbatches_),
                    "microbatches are numbered from 0");
    }
    if (!entries_.emplace(pass, &entry).second) throw refusal("is in the schedule twice");
    if (find(pass, backward) && (find(pass, input_gradient) || find(pass, weight_gradient)))
      throw refusal("repeats a backward pass", "write B, or else its two parts, I and W");
  }

  void require_all_of(int chunk, int microbatch) const {
    using enum PassKind;
    const Pass pass{chunk, microbatch};
    const bool is_split = find(pass, input_gradient) || find(pass, weight_gradient);
    for (const PassKind kind :
         {forward, is_split ? input_gradient : backward, is_split ? weight_gradient : backward}) {
      if (find(pass, kind) || (kind != forward && !trains_)) continue;
      const int stage = pipeline_.layout[chunk];
      throw InputError(
          pipeline_.written.rows[stage],
          text("the schedule of stage {} omits `{}`", stage, Pass{chunk, microbatch, kind}),
          text("each chunk takes each of {} forward (F), and backward (B, or I and W)",
               microbatches_ == 1 ? "1 microbatch" : text("{} microbatches", microbatches_)));
    }
  }

  // The pass whose result this one takes.
  const Entry* source_of(const Pass& pass) const {
    using enum PassKind;
    if (pass.kind == weight_gradient) return find(pass, input_gradient);
    if (pass.kind == forward) return find({pass.chunk - 1, pass.microbatch}, forward);
    if (pass.chunk + 1 == chunks()) return find(pass, forward);
    const Pass later{pass.chunk + 1, pass.microbatch};
    return find(later, backward) ? find(later, backward) : find(later, input_gradient);
  }

  // A wait for another stage may be a hang, which is a finding. Here there is nothing to wait for.
  void check_order(const Entry& entry) const {
    const Entry* source = source_of(entry.pass);
    if (source && pipeline_.layout[source->pass.chunk] == pipeline_.layout[entry.pass.chunk] &&
        source > &entry)
      throw InputError(entry.location, text("`{}` comes before `{}`, whose result it needs",
                                            entry.pass, source->pass));
  }

  const Pipeline& pipeline_;
  int microbatches_;
  bool trains_;
  std::map<Pass, const Entry*> entries_;
};

}  // namespace

WrittenSchedule read_written_schedule(const Yaml& value) {
  if (value.is_scalar()) {
    const std::filesystem::path spec(value.location ? value.location.file->path : "");
    return at_location(value.location,
                       [&] { return read_csv((spec.parent_path() / value.text).string()); });
  }
  WrittenSchedule schedule;
  for (const Yaml& row : value.items) {
    if (!row.is_list()) {
      throw InputError(row.location, "a written schedule has a list of passes for each stage",
                       "for example: [[0F0, 0B0], [1F0, 1B0]]");
    }
    add_row(row.location, schedule);
    for (const Yaml& cell : row.items) {
      if (!is_none(cell)) add_cell(word_of(cell), cell.location, schedule);
    }
  }
  return schedule;
}

void check_written_schedule(const Spec& spec) {
  if (spec.pipeline.value().schedule == Schedule::written &&
      spec.mesh.size(spec.pipeline->axis) > 1)
    ScheduleCheck(spec).run();
}

}  // namespace shardcheck
