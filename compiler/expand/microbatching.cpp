#include "compiler/expand/microbatching.hpp"

#include <algorithm>

#include "compiler/ops/primitives.hpp"

namespace shardcheck {
namespace {

// For each microbatch, the rows that it has, in its own order. Microbatch j is chunk j of each
// rank's piece. Throws InputError unless each is itself a shard(0) with at least one row.
std::vector<Segments> microbatch_rows(int64_t batch, const Cuts& cuts, const Mesh& mesh,
                                      int microbatches) {
  if (!std::ranges::all_of(cuts, &Cut::is_plain))
    throw InputError("microbatches need a plain shard of dim 0");
  const std::vector<int> ranks = mesh.group(0, axes_of(cuts));
  std::vector<Segments> all(microbatches);
  for (int j = 0; j < microbatches; ++j) {
    Shape lengths;
    for (const int rank : ranks) {
      const Segments piece = piece_segments(batch, cuts, mesh, rank);
      const Interval chunk = chunk_of(total_length(piece), microbatches, j);
      for (const Interval& rows : select(piece, {chunk})) append(all[j], rows);
      lengths.push_back(chunk.length);
    }
    const int64_t rows = total_length(all[j]);
    const std::string hint =
        text("make the batch a multiple of {}", int64_t(ranks.size()) * microbatches);
    if (rows == 0)
      throw InputError(text("of a batch of {}, microbatch {} would have no rows", batch, j), hint);
    for (size_t i = 0; i < ranks.size(); ++i) {
      if (lengths[i] == piece_length(rows, cuts, mesh, ranks[i])) continue;
      throw InputError(
          text("of a batch of {}, the ranks' rows of microbatch {} would not be a shard(0)", batch,
               j),
          hint);
    }
  }
  return all;
}

}  // namespace

Microbatching::Microbatching(const Spec& spec, const ExpandOptions& options,
                             const DataBuilder& data)
    : spec_(spec), full_batch_(options.full_batch) {
  if (!options.with_microbatches || !spec.train || spec.train->microbatches == 1) return;
  count_ = spec.train->microbatches;
  const Location& location = spec.train->microbatches_location;
  const DataSource* first = nullptr;
  for (const DataSource& input : data.sources()) {
    if (!input.is_input) continue;
    if (input.type.ndim() == 0) {
      throw InputError(
          location,
          text("microbatches cut every input along dim 0, but `{}` has no dims", input.name),
          "make it a var, or a step of `train.before`");
    }
    const auto request = request_for(spec.place, {input.name}, input.type.ndim(), spec.mesh);
    const Cuts cuts = request ? request->placement.cuts[0] : Cuts{};
    if (first && cuts != cuts_) {
      throw InputError(location, text("with microbatches, all inputs must be placed alike on dim "
                                      "0, but `{}` and `{}` are not",
                                      first->name, input.name));
    }
    first = &input;
    cuts_ = cuts;
  }
  if (!first) throw InputError(location, "microbatches need `inputs` to cut");
  layouts_ = find_batch_layouts(*full_batch_->graph);
}

Microbatching::Rows Microbatching::rows(int64_t batch) {
  Rows& rows = rows_[batch];
  if (!rows) {
    rows = at_location(spec_.train->microbatches_location, [&] {
      return std::make_shared<const std::vector<Segments>>(
          microbatch_rows(batch, cuts_, spec_.mesh, count_));
    });
  }
  return rows;
}

void Microbatching::relate(Probe& probe, const std::string& step) {
  if (count_ == 1) return;
  probe.per_microbatch = true;
  if (spec_.train->reference_has_microbatches) return;
  probe.part = Probe::Part::unknown;
  const auto node = full_batch_->node_of_step.find(step);
  if (node == full_batch_->node_of_step.end()) return;
  if (const std::optional<BatchLayout>& layout = layouts_[node->second]) {
    probe.part = Probe::Part::rows;
    probe.outer = layout->outer;
    probe.batch = layout->batch;
    probe.rows = rows(layout->batch);
  }
}

Value Microbatching::full_batch_numbers(Value x, Value numbers, uint64_t key, int microbatch) {
  const auto node = full_batch_->node_of_dropout.find(key);
  if (node == full_batch_->node_of_dropout.end() || x.type().count() == 0) return numbers;
  const std::optional<BatchLayout>& layout = layouts_[node->second];
  if (!layout) return numbers;
  Graph& graph = *x.graph;
  const auto integer = [&](int64_t value) { return integer_constant(graph, value); };
  const int64_t own_rows = total_length((*rows(layout->batch))[microbatch]);
  const Value inner = integer(x.type().count() / (layout->outer * own_rows));
  const Value line = map(Function::floor_div, {numbers, inner});
  const Value row_numbers =
      graph.add(node::MicrobatchRows{rows(layout->batch)}, {}, {DType::int64, {own_rows}});
  const Value table = reshape(row_numbers, with_dim(Shape(x.ndim(), 1), 0, own_rows));
  const Value row = gather(table, 0, map(Function::mod, {line, integer(own_rows)}));
  const Value outer = map(Function::floor_div, {line, integer(own_rows)});
  return (outer * integer(layout->batch) + row) * inner + map(Function::mod, {numbers, inner});
}

}  // namespace shardcheck
