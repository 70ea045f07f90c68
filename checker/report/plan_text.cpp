#include <algorithm>

#include "checker/plan/rank_classes.hpp"
#include "checker/report/plan_overview.hpp"
#include "checker/report/plan_table.hpp"
#include "checker/report/report.hpp"

namespace shardcheck {
namespace {

class PlanWriter {
 public:
  PlanWriter(const Result& result, bool in_full) : result_(result), in_full_(in_full) {}

  std::string write() {
    out_ = overview_text(result_);
    write_groups();
    write_pipeline();
    write_placements();
    const size_t shown = limit(result_.plan.programs.size(), 4);
    for (size_t i = 0; i < shown; ++i) write_program(result_.plan.programs[i]);
    if (shown < result_.plan.programs.size()) write_all_classes();
    return std::move(out_) + "\n";
  }

 private:
  size_t limit(size_t count, size_t most) const { return in_full_ ? count : std::min(count, most); }

  void table(const Rows& rows, size_t total) {
    out_ += table_text(rows);
    if (rows.size() < total)
      out_ += text("    ... and {} more: --all shows them\n", total - rows.size());
  }

  void write_groups() {
    const Mesh& mesh = result_.mesh;
    out_ += text("\n  {} on {}; {} in use, at most {} on a rank\n",
                 counted(result_.plan.parameters, "parameter"), counted(mesh.rank_count(), "rank"),
                 counted(result_.plan.communicators, "communicator"),
                 result_.plan.most_communicators_on_a_rank);
    Rows rows;
    for (int axis = 0; axis < mesh.axis_count(); ++axis) {
      const auto groups = mesh.groups({axis});
      std::string listed;
      for (size_t i = 0; i < limit(groups.size(), 4); ++i) {
        const std::string ranks = rank_ranges(groups[i]);
        listed += "{" + ranks.substr(ranks.find(' ') + 1) + "} ";
      }
      rows.push_back({mesh.name(axis),
                      text("{} of {}", counted(int64_t(groups.size()), "group"), mesh.size(axis)),
                      listed + (limit(groups.size(), 4) < groups.size() ? "..." : "")});
    }
    table(rows, rows.size());
  }

  void write_pipeline() {
    if (!result_.plan.pipeline) return;
    const PipelineSummary& pipeline = *result_.plan.pipeline;
    out_ += text("\n  pipeline over {}: {}, {} a stage, {} microbatch{}\n", pipeline.axis,
                 pipeline.schedule, counted(pipeline.chunks, "chunk"), pipeline.microbatches,
                 pipeline.microbatches == 1 ? "" : "es");
    table({{"bubble", bubble_text(result_.plan)},
           {"most in flight, by stage",
            to_string(Shape(pipeline.in_flight.begin(), pipeline.in_flight.end()))}},
          2);
  }

  void write_placements() {
    out_ += "\n  placements\n";
    Rows rows;
    for (size_t i = 0; i < limit(result_.plan.tensors.size(), 40); ++i) {
      const TensorSummary& tensor = result_.plan.tensors[i];
      const std::string stages =
          tensor.stages.empty()
              ? ""
              : text(" on stages {}", Shape(tensor.stages.begin(), tensor.stages.end()));
      rows.push_back({to_string(tensor.id), to_string(tensor.type),
                      describe(tensor.placement, result_.mesh) + stages});
    }
    table(rows, result_.plan.tensors.size());
  }

  void write_program(const ProgramSummary& program) {
    const Memory& memory = program.memory;
    out_ += text("\n  {}: each sends {} a step\n", class_name(program.ranks, result_.mesh),
                 byte_size(program.bytes_sent));
    out_ += text("  peak memory {}: {}\n", byte_size(memory.peak), memory.at_peak);
    constexpr size_t most_ops = 60;
    if (limit(program.ops.size(), most_ops) < program.ops.size()) return write_totals(program);
    Rows rows;
    for (const ListedOp& op : program.ops) {
      const Origin& origin = result_.plan.origins[op.origin];
      rows.push_back({std::string(to_string(origin.phase)), op_label(op, result_), origin.serves,
                      op.call ? byte_size(double(op.bytes)) : "", cause_of(op)});
    }
    table(rows, rows.size());
  }

  void write_totals(const ProgramSummary& program) {
    std::vector<CallTotal> largest = class_of(program, result_).calls;
    std::ranges::stable_sort(largest, std::greater(), &CallTotal::bytes);
    Rows rows;
    for (size_t i = 0; i < limit(largest.size(), 20); ++i) {
      const CallTotal& call = largest[i];
      rows.push_back({call.phase, text("{} x {}", call.count, call.op), call.serves,
                      byte_size(call.bytes), call.cause});
    }
    out_ += text("  {} ops; the calls among them, largest first (--all lists every op):\n",
                 program.ops.size());
    table(rows, largest.size());
  }

  void write_all_classes() {
    out_ += "\n  all programs\n";
    Rows rows;
    for (size_t i = 0; i < limit(result_.plan.programs.size(), 32); ++i) {
      const ProgramSummary& program = result_.plan.programs[i];
      rows.push_back(
          {class_name(program.ranks, result_.mesh), counted(int64_t(program.ops.size()), "op"),
           "sends " + byte_size(program.bytes_sent), "peak " + byte_size(program.memory.peak)});
    }
    table(rows, result_.plan.programs.size());
  }

  const Result& result_;
  bool in_full_;
  std::string out_;
};

}  // namespace

std::string overview_text(const Result& result) {
  const PlanOverview overview = overview_of(result);
  Rows time;
  for (const auto& [name, seconds] : overview.time) {
    const double step = result.plan.estimate->step_seconds;
    time.push_back({name, duration(seconds), text("{:.1f}%", step > 0 ? 100 * seconds / step : 0)});
  }
  Rows held;
  for (const auto& [name, bytes] : overview.held) held.push_back({name, byte_size(bytes)});
  return text("\n  {}\n  {}\n{}  {}\n{}", overview.memory, overview.speed, table_text(time),
              overview.peak, table_text(held));
}

std::string plan_text(const Result& result, bool in_full) {
  return result.plan.programs.empty() ? "" : PlanWriter(result, in_full).write();
}

std::string plan_tables_text(const std::vector<Result>& results) {
  std::string out;
  for (const PlanTable& table : plan_tables(results))
    out += text("\n  {}\n{}\n", table.spec, table_text(table.rows));
  return out;
}

}  // namespace shardcheck
