#include "checker/plan/summary.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "checker/plan/call_hash.hpp"
#include "core/base/hash.hpp"
#include "core/base/parallel.hpp"
#include "core/program/call_log.hpp"

namespace shardcheck {
namespace {

ProgramSummary summary_of(const MeshProgram& programs, const Program& program) {
  std::vector<double> held;
  held.reserve(program.schedule.size());
  ProgramSummary summary{.ranks = program.ranks,
                         .ops = {},
                         .memory = planned_memory(programs, program.ranks[0], &held)};
  const auto hold = [&](size_t position) {
    summary.bytes_held.resize(summary.ops.size());
    if (!summary.ops.empty())
      summary.bytes_held.back() = std::max(summary.bytes_held.back(), held[position]);
  };
  bool in_bucket = false;
  std::map<Axes, double> sent_by_axes;
  CallHash hash;
  for (size_t position = 0; position < program.schedule.size(); hold(position++)) {
    const Instruction& instruction = program.issued(position);
    if (std::holds_alternative<action::Mark>(instruction.action))
      summary.ops.push_back({instruction.origin});
    const Call* call = instruction.call();
    if (!call) continue;
    const CallTerms terms = terms_of(program, instruction, programs.mesh);
    hash.add_terms(terms);
    hash.add_number(call->peer);
    for (const int axis : terms.numbering) hash.add_text(programs.mesh.name(axis));
    for (const int member : call->among) hash.add_number(member);
    const int64_t bytes = terms.bytes();
    const double sent =
        kind_info(call->kind).bytes_sent(double(bytes), call->group_size(programs.mesh));
    summary.bytes_sent += sent;
    if (sent > 0) sent_by_axes[call->axes] += sent;
    if (!in_bucket) {
      summary.ops.push_back({.origin = instruction.origin,
                             .call = call->kind,
                             .axes = call->axes,
                             .written = call->written,
                             .stream = call->stream,
                             .reason = instruction.reason,
                             .dtype = terms.dtype ? std::get<DType>(*terms.dtype) : DType::float64,
                             .op = call->op,
                             .peer = call->peer});
      std::ranges::sort(summary.ops.back().axes);
    }
    summary.ops.back().bytes += bytes;
    in_bucket = call->grouped_with_next && !is_transfer(call->kind);
  }
  for (const auto& [axes, sent] : sent_by_axes)
    summary.bytes_sent_by_axes[programs.mesh.label(axes)] += sent;
  for (const int rank : program.ranks) summary.terms_hash += hash.on_rank(rank);
  return summary;
}

void merge_into(ProgramSummary& kept, const ProgramSummary& other) {
  kept.ranks.insert(kept.ranks.end(), other.ranks.begin(), other.ranks.end());
  kept.terms_hash += other.terms_hash;
  for (size_t i = 0; i < kept.bytes_held.size(); ++i)
    kept.bytes_held[i] = std::max(kept.bytes_held[i], other.bytes_held[i]);
  Memory worst = kept.memory.peak < other.memory.peak ? other.memory : kept.memory;
  for (const auto part :
       {&Memory::params, &Memory::grads, &Memory::optimizer, &Memory::activations})
    worst.*part = std::max(kept.memory.*part, other.memory.*part);
  kept.memory = std::move(worst);
}

std::vector<ProgramSummary> distinct_programs(const MeshProgram& programs) {
  std::vector<ProgramSummary> all(programs.distinct.size());
  parallel_for(int64_t(all.size()),
               [&](int64_t i) { all[i] = summary_of(programs, programs.distinct[i]); });
  std::vector<ProgramSummary> distinct;
  std::unordered_multimap<size_t, size_t> by_hash;
  for (ProgramSummary& one : all) {
    size_t hash = 0;
    for (const ListedOp& op : one.ops)
      hash = mix_hash(mix_hash(hash, size_t(op.origin)), size_t(op.bytes));
    auto [alike, end] = by_hash.equal_range(hash);
    while (alike != end && (distinct[alike->second].ops != one.ops ||
                            distinct[alike->second].bytes_sent != one.bytes_sent))
      ++alike;
    if (alike != end) {
      merge_into(distinct[alike->second], one);
    } else {
      by_hash.emplace(hash, distinct.size());
      distinct.push_back(std::move(one));
    }
  }
  for (ProgramSummary& one : distinct) std::ranges::sort(one.ranks);
  return distinct;
}

// A communicator for each group of more than one rank that some call uses.
void count_communicators(const MeshProgram& programs, Result& result) {
  using Kind = std::pair<Axes, std::vector<int>>;
  std::map<Kind, std::set<int>> first_members;
  for (const Program& program : programs.distinct) {
    std::set<Kind> own;
    for (const Instruction& instruction : program.instructions) {
      const Call* call = instruction.call();
      if (!call || call->group_size(programs.mesh) == 1) continue;
      Axes axes = call->axes;
      std::erase_if(axes, [&](int axis) { return programs.mesh.size(axis) == 1; });
      own.emplace(axes, call->among);
    }
    result.plan.most_communicators_on_a_rank =
        std::max(result.plan.most_communicators_on_a_rank, int(own.size()));
    for (const Kind& kind : own) {
      std::set<int>& firsts = first_members[kind];
      for (const int rank : program.ranks) firsts.insert(programs.mesh.member(rank, kind.first, 0));
    }
  }
  for (const auto& [kind, firsts] : first_members) result.plan.communicators += int(firsts.size());
}

// For each source of data, the stages that take a piece of it; none if all do.
std::vector<std::vector<int>> stages_fed(const Spec& spec, const Compiled& compiled) {
  std::vector<std::vector<int>> fed(compiled.sources.size());
  if (!spec.pipeline) return fed;
  const int axis = spec.pipeline->axis;
  for (const Program& program : compiled.mesh.distinct) {
    for (const Instruction& instruction : program.instructions) {
      if (const auto* feed = std::get_if<action::Feed>(&instruction.action))
        insert_sorted(fed[feed->source], spec.mesh.coordinate(program.ranks[0], axis));
    }
  }
  for (std::vector<int>& stages : fed) {
    if (int(stages.size()) == spec.mesh.size(axis)) stages.clear();
  }
  return fed;
}

std::vector<TensorSummary> tensors_of(const Spec& spec, const Compiled& compiled) {
  std::vector<TensorSummary> tensors;
  std::set<TensorId> seen;
  const std::vector<std::vector<int>> stages = stages_fed(spec, compiled);
  for (size_t i = 0; i < compiled.sources.size(); ++i) {
    const DataSource& source = compiled.sources[i];
    if (!compiled.data_placements.contains(source.name)) continue;
    seen.insert({source.name});
    tensors.push_back({.id = {source.name},
                       .type = source.type,
                       .placement = compiled.data_placements.at(source.name),
                       .stages = stages[i]});
  }
  // A tensor that has a whole-batch form, as the loss does, is shown in that form.
  std::map<TensorId, size_t> per_microbatch;
  for (const Probe& probe : compiled.mesh.probes) {
    if (probe.role == Probe::Role::share || probe.role == Probe::Role::replaced_gradient ||
        probe.role == Probe::Role::routing)
      continue;
    TensorSummary summary{.id = probe.tensor,
                          .type = probe.type,
                          .placement = probe.shown_placement(),
                          .stages = probe.stages};
    if (!probe.per_microbatch && per_microbatch.contains(probe.tensor))
      tensors[per_microbatch.at(probe.tensor)] = summary;
    if (!seen.insert(probe.tensor).second) continue;
    if (probe.per_microbatch) per_microbatch[probe.tensor] = tensors.size();
    tensors.push_back(std::move(summary));
  }
  return tensors;
}

}  // namespace

void summarise_plan(const Spec& spec, const Compiled& compiled, Result& result) {
  const MeshProgram& programs = compiled.mesh;
  result.plan.origins = programs.origins;
  result.plan.tensors = tensors_of(spec, compiled);
  result.plan.programs = distinct_programs(programs);
  count_communicators(programs, result);
  result.plan.parameters = compiled.parameter_count;
  result.plan.streams = programs.streams;
  result.plan.sync_batch_norm = spec.runtime.sync_batch_norm.value_or(true);
  for (const Limit& limit : spec.expect.max_memory)
    result.plan.max_memory = std::min(limit.value, result.plan.max_memory.value_or(limit.value));
  result.verdict.notes = compiled.notes;
  if (spec.pipeline) {
    result.plan.pipeline = {.axis = spec.mesh.name(spec.pipeline->axis),
                            .schedule = std::string(to_string(spec.pipeline->schedule)),
                            .chunks = spec.pipeline->chunks,
                            .microbatches = programs.microbatches,
                            .bubble = compiled.timetable.bubble(),
                            .in_flight = compiled.timetable.most_in_flight(),
                            .passes = compiled.timetable.timed()};
  }
}

}  // namespace shardcheck
