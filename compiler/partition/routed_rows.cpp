#include "compiler/partition/routed_rows.hpp"

#include <algorithm>
#include <cmath>

#include "compiler/partition/redistribute.hpp"
#include "core/tensor/elements.hpp"

namespace shardcheck {
namespace {

using Layout = Routing::Layout;

bool is_made(const PlacedValue& value) { return value.value != no_register; }

Cuts plain_cuts(const Axes& axes) {
  Cuts cuts;
  for (const int axis : axes) cuts.push_back({axis});
  return cuts;
}

// Arithmetic on vectors of integers that are each rank's own, and of one length on all.
class Vectors {
 public:
  explicit Vectors(Emitter& emitter) : emitter_(emitter) {}

  PlacedValue emit(Action action, const std::vector<PlacedValue>& operands, Shape shape,
                   DType dtype = DType::int64) {
    const auto ndim = int(shape.size());
    return emitter_.emit(std::move(action), operands, {dtype, std::move(shape)},
                         Placement::replicated(ndim));
  }

  int64_t length(const PlacedValue& x) const { return emitter_.type(x).count(); }
  PlacedValue number(int64_t value) { return emit(op::Full{0, value}, {}, {}); }

  PlacedValue table(const std::vector<int64_t>& values) {
    const Shape shape{int64_t(values.size())};
    return emit(op::Literal{tensor_of({DType::int64, shape}, values)}, {}, shape);
  }

  PlacedValue map(Function function, const std::vector<PlacedValue>& operands) {
    return emit(op::Map{function, DType::int64}, operands, {length(operands[0])},
                function_info(function).compares ? DType::boolean : DType::int64);
  }

  /// `then` where `x` is below `limit`, and elsewhere `otherwise`.
  PlacedValue if_below(const PlacedValue& x, int64_t limit, const PlacedValue& then,
                       int64_t otherwise) {
    return map(Function::where, {map(Function::lt, {x, number(limit)}), then, number(otherwise)});
  }

  PlacedValue pick(const PlacedValue& x, const PlacedValue& index) {
    return emit(op::Gather{}, {x, index}, {length(index)});
  }
  PlacedValue sorting_order(const PlacedValue& x) {
    return emit(op::TopIndices{.largest = false}, {x}, {length(x)});
  }
  PlacedValue running_sum(const PlacedValue& x) { return emit(op::Cumsum{}, {x}, {length(x)}); }

  /// How often each number below `limit` occurs.
  PlacedValue histogram(const PlacedValue& x, int64_t limit) {
    return emit(op::ScatterAdd{}, {emit(op::Full{0, 1}, {}, {length(x)}), x}, {limit});
  }

  PlacedValue sums_of_runs(const PlacedValue& x, int64_t runs) {
    return emit(op::Reduce{Reduction::sum, {1}},
                {emit(op::Reshape{}, {x}, {runs, length(x) / runs})}, {runs});
  }

  /// Shaped to broadcast against a tensor of `ndim` dims.
  PlacedValue along(const PlacedValue& x, int dim, int ndim) {
    const DType dtype = emitter_.type(x).dtype;
    return ndim == 1 ? x
                     : emit(op::Reshape{}, {x}, with_dim(Shape(ndim, 1), dim, length(x)), dtype);
  }

 private:
  Emitter& emitter_;
};

// What is known of a route is made once, where the route is, whoever needs it first.
Emitter::Context context_of(const Emitter& emitter, const Routing& routing) {
  const Node& node = emitter.graph()[routing.node];
  return {.section = node.section, .stages = routing.stages, .origin = node.origin};
}

int64_t expert_count(const Emitter& emitter, const Routing& routing) {
  return emitter.graph()[routing.node].as<node::Route>()->experts;
}

// `x` with its first `shape.size()` dims no longer counted as cut, each being that long on all
// ranks.
PlacedValue padded(Emitter& emitter, PlacedValue x, const Shape& shape, double value) {
  TensorType type = emitter.type(x);
  Placement placement = x.placement;
  for (int dim = 0; dim < int(shape.size()); ++dim) {
    const bool is_even = divides_evenly(type.shape[dim], placement.cuts[dim], emitter.mesh());
    type.shape[dim] = shape[dim];
    placement.cuts[dim].clear();
    if (!is_even) x = emitter.emit(op::Pad{.dim = dim, .value = value}, {x}, type, placement);
  }
  return x;
}

PlacedValue in_slots(Emitter& emitter, const Routing& routing, const PlacedValue& x,
                     double padding) {
  const PlacedValue even = padded(emitter, x, routing.slots, padding);
  return Vectors(emitter).emit(op::Reshape{}, {even}, {element_count(routing.slots)});
}

// Where each rank's experts lie among the counts that are exchanged. A count's *bin* is the member
// that has its expert, times `most_experts`, plus the expert's place on that member.
struct ExpertBins {
  ExpertBins(const Mesh& mesh, int64_t experts, const Axes& axes, const Placement& tokens)
      : most_experts(piece_length(experts, plain_cuts(axes), mesh, 0)) {
    for (const int axis : axes) (tokens.cut_by(axis) ? exchanged : shared).push_back(axis);
    count = mesh.group_size(exchanged) * most_experts;
    bin_of_expert.assign(experts + 1, count);
    sharer_of_expert.assign(experts + 1, 0);
    for (const int rank : mesh.group(0, axes)) {
      for (const Interval& own : piece_segments(experts, plain_cuts(axes), mesh, rank)) {
        for (int64_t place = 0; place < own.length; ++place) {
          bin_of_expert[own.start + place] =
              mesh.index_in_group(rank, exchanged) * most_experts + place;
          sharer_of_expert[own.start + place] = mesh.index_in_group(rank, shared);
        }
      }
    }
  }

  Axes exchanged;  // Those that cut the tokens too.
  Axes shared;     // Along the others, all ranks have the same rows, and each takes its own.
  int64_t most_experts;
  int64_t count = 0;
  std::vector<int64_t> bin_of_expert;
  std::vector<int64_t> sharer_of_expert;
};

// Gives the rows that arrive for each of the members and each of this rank's experts.
PlacedValue exchange_counts(Emitter& emitter, const ExpertBins& bins, const Layout& own,
                            Layout& layout) {
  Vectors v(emitter);
  PlacedValue bin = v.pick(v.table(bins.bin_of_expert), own.experts);
  if (!bins.shared.empty()) {
    const PlacedValue here =
        emitter.piece_start(emitter.mesh().group_size(bins.shared), plain_cuts(bins.shared));
    const PlacedValue is_here =
        v.map(Function::eq, {v.pick(v.table(bins.sharer_of_expert), own.experts), here});
    bin = v.map(Function::where, {is_here, bin, v.number(bins.count)});
    const PlacedValue order = v.sorting_order(bin);
    layout.leaving = v.if_below(v.pick(bin, order), bins.count, order, -1);
  }
  PlacedValue counts = v.histogram(bin, bins.count);
  if (bins.exchanged.empty()) return counts;
  const int members = emitter.mesh().group_size(bins.exchanged);
  layout.sent = v.sums_of_runs(counts, members);
  counts = emitter.call({Collective::all_to_all, bins.exchanged}, counts, counts.placement,
                        "dispatch: each rank learns how many rows will come");
  layout.received = v.sums_of_runs(counts, members);
  return counts;
}

Layout layout_by_experts(Emitter& emitter, const Routing& routing, const Axes& axes) {
  const Restore context(emitter.context, context_of(emitter, routing));
  const int64_t experts = expert_count(emitter, routing);
  const ExpertBins bins(emitter.mesh(), experts, axes, routing.ids.placement);
  const int64_t most_rows =
      emitter.mesh().group_size(bins.exchanged) * element_count(routing.slots);
  const double share = emitter.options().imbalance * double(bins.most_experts) / double(experts);
  Layout layout{.planned_rows =
                    int64_t(std::ceil(std::min(share, 1.0) * double(most_rows) - 1e-6))};
  const int64_t rows = emitter.options().has_room_for_any_routing ? most_rows : layout.planned_rows;
  for (const int axis : routing.ids.placement.cut_axes()) {
    if (!contains(axes, axis))
      layout.cuts.push_back({.axis = axis, .routing = routing.node, .rows = rows});
  }
  for (const int axis : axes)
    layout.cuts.push_back({.axis = axis, .by_expert = true, .routing = routing.node, .rows = rows});

  Vectors v(emitter);
  const PlacedValue counts = exchange_counts(emitter, bins, routing.layouts.at({}), layout);
  // An arriving row's bin is the number of bins that end at or before it.
  const PlacedValue bin = v.running_sum(v.histogram(v.running_sum(counts), rows));
  const PlacedValue place = v.map(Function::mod, {bin, v.number(bins.most_experts)});
  const PlacedValue expert =
      v.map(Function::add, {place, emitter.piece_start(experts, plain_cuts(axes))});
  const PlacedValue as_arrived = v.if_below(bin, bins.count, expert, experts);
  layout.order = v.sorting_order(as_arrived);
  layout.experts = v.pick(as_arrived, layout.order);
  return layout;
}

const Layout& layout_of(Emitter& emitter, int route, const Axes& expert_axes) {
  Routing& routing = emitter.routings.at(route);
  if (!routing.layouts.contains(expert_axes))
    routing.layouts.emplace(expert_axes, layout_by_experts(emitter, routing, expert_axes));
  return routing.layouts.at(expert_axes);
}

// A row's place in the whole tensor depends on every rank's ids.
const PlacedValue& positions_of(Emitter& emitter, Routing& routing) {
  if (is_made(routing.positions)) return routing.positions;
  const Restore context(emitter.context, context_of(emitter, routing));
  Vectors v(emitter);
  const TensorType type = emitter.type(routing.ids);
  const PlacedValue all = redistribute(emitter, routing.ids, Placement::replicated(type.ndim()),
                                       "dispatch: the rows are needed in their whole order");
  const PlacedValue of_slots =
      v.sorting_order(v.sorting_order(v.emit(op::Reshape{}, {all}, {type.count()})));
  const PlacedValue own = redistribute(emitter, v.emit(op::Reshape{}, {of_slots}, type.shape),
                                       routing.ids.placement, "");
  return routing.positions =
             v.pick(in_slots(emitter, routing, own, -1), routing.layouts.at({}).order);
}

Placement with_cuts(Placement placement, int dim, Cuts cuts) {
  placement.cuts[dim] = std::move(cuts);
  return placement;
}

// A Gather or a ScatterAdd along `dim`, after which that has `cuts`.
template <class Lookup>
PlacedValue moved(Emitter& emitter, const PlacedValue& x, int dim, const PlacedValue& index,
                  const Cuts& cuts) {
  const TensorType type = emitter.type(x);
  return emitter.emit(Lookup{dim}, {x, Vectors(emitter).along(index, dim, type.ndim())}, type,
                      with_cuts(x.placement, dim, cuts));
}

PlacedValue exchanged(Emitter& emitter, const PlacedValue& x, int dim, const Routing& routing,
                      const Layout& layout, bool to_experts) {
  if (!is_made(layout.sent)) return x;
  Axes axes = expert_axes_of(layout.cuts);
  std::erase_if(axes, [&](int axis) { return !routing.ids.placement.cut_by(axis); });
  const Call call{.kind = Collective::all_to_all,
                  .axes = axes,
                  .split_dim = dim,
                  .concat_dim = dim,
                  .planned_rows = layout.planned_rows};
  if (to_experts) {
    return emitter.call(call, x, with_cuts(x.placement, dim, layout.cuts),
                        "dispatch: rows go to their experts", {layout.sent, layout.received});
  }
  return emitter.call(call, x, with_cuts(x.placement, dim, routing.layouts.at({}).cuts),
                      "dispatch: rows go back to their tokens", {layout.received, layout.sent});
}

}  // namespace

PlacedValue begin_routing(Emitter& emitter, int node, const PlacedValue& ids) {
  Routing& routing = emitter.routings[node] = {
      .node = node,
      .stages = emitter.context.stages,
      .ids = ids,
      .slots = piece_shape(emitter.type(ids).shape, ids.placement, emitter.mesh(), 0)};
  const Restore context(emitter.context, context_of(emitter, routing));
  Vectors v(emitter);
  const PlacedValue flat = in_slots(emitter, routing, ids, double(expert_count(emitter, routing)));
  Layout& own = routing.layouts[{}];
  for (const int axis : ids.placement.cut_axes())
    own.cuts.push_back({.axis = axis, .routing = node, .rows = v.length(flat)});
  own.order = v.sorting_order(flat);
  own.experts = v.pick(flat, own.order);
  return emitter.emit(op::Reshape{}, {own.experts}, emitter.graph()[node].type, {{own.cuts}});
}

const Cuts& routed_cuts(Emitter& emitter, int route, const Axes& expert_axes) {
  return layout_of(emitter, route, expert_axes).cuts;
}

Axes expert_axes_of(const Cuts& cuts) {
  Axes axes;
  for (const Cut& cut : cuts) {
    if (cut.by_expert) axes.push_back(cut.axis);
  }
  return axes;
}

PlacedValue experts_of_rows(Emitter& emitter, const Cuts& cuts) {
  const int route = cuts[0].routing;
  return emitter.emit(op::Reshape{}, {layout_of(emitter, route, expert_axes_of(cuts)).experts},
                      emitter.graph()[route].type, {{cuts}});
}

PlacedValue slots_to_rows(Emitter& emitter, int route, const PlacedValue& slots) {
  const Routing& routing = emitter.routings.at(route);
  const Layout& own = routing.layouts.at({});
  const TensorType type = emitter.type(slots);
  Vectors v(emitter);
  Shape vectors = routing.slots;
  PlacedValue index = own.order;
  if (type.shape[type.ndim() - 2] == 1 && vectors.back() > 1)
    index = v.map(Function::floor_div, {index, v.number(std::exchange(vectors.back(), 1))});
  Placement placement = slots.placement;
  placement.cuts = {{}, slots.placement.cuts.back()};
  const PlacedValue flat =
      emitter.emit(op::Reshape{}, {padded(emitter, slots, vectors, 0)},
                   {type.dtype, {element_count(vectors), type.shape.back()}}, placement);
  return emitter.emit(op::Gather{}, {flat, v.along(index, 0, 2)},
                      {type.dtype, {emitter.type(routing.ids).count(), type.shape.back()}},
                      with_cuts(placement, 0, own.cuts));
}

PlacedValue rows_to_slots(Emitter& emitter, int route, const PlacedValue& rows) {
  const Routing& routing = emitter.routings.at(route);
  const Layout& own = routing.layouts.at({});
  const Shape whole = emitter.type(routing.ids).shape;
  PlacedValue x = moved<op::ScatterAdd>(emitter, rows, 0, own.order, own.cuts);
  // Even dims are counted as cut at once. Each of the others is cut back to its length in turn.
  TensorType type{emitter.type(rows).dtype, routing.slots};
  type.shape.push_back(emitter.type(rows).shape[1]);
  Placement placement = rows.placement;
  placement.cuts.assign(type.ndim(), {});
  placement.cuts.back() = rows.placement.cuts[1];
  const auto cut = [&](int dim) {
    type.shape[dim] = whole[dim];
    placement.cuts[dim] = routing.ids.placement.cuts[dim];
  };
  std::vector<int> uneven;
  for (int dim = 0; dim < int(whole.size()); ++dim)
    divides_evenly(whole[dim], routing.ids.placement.cuts[dim], emitter.mesh())
        ? cut(dim)
        : uneven.push_back(dim);
  x = emitter.emit(op::Reshape{}, {x}, type, placement);
  for (const int dim : uneven) {
    cut(dim);
    x = emitter.emit(op::Slice{dim}, {x}, type, placement);
  }
  return x;
}

PlacedValue unroute(Emitter& emitter, PlacedValue x, int dim, bool stay_routed) {
  // Zeros will stand for the rows of other ranks, which suits only a sum.
  if (!std::ranges::all_of(x.placement.partials, adds, &Partial::op) ||
      !is_floating(emitter.type(x).dtype))
    x = redistribute(emitter, x, x.placement.shards(), "rule 3: it is needed whole");
  const Cuts cuts = x.placement.cuts[dim];
  Routing& routing = emitter.routings.at(cuts[0].routing);
  const Layout& own = routing.layouts.at({});
  if (cuts != own.cuts) {
    const Layout& layout = routing.layouts.at(expert_axes_of(cuts));
    x = moved<op::ScatterAdd>(emitter, x, dim, layout.order, cuts);
    x = exchanged(emitter, x, dim, routing, layout, /*to_experts=*/false);
    if (is_made(layout.leaving)) {
      const int64_t rows =
          piece_length(emitter.type(x).shape[dim], x.placement.cuts[dim], emitter.mesh(), 0);
      const PlacedValue leaving = Vectors(emitter).emit(op::Slice{}, {layout.leaving}, {rows});
      x = moved<op::ScatterAdd>(emitter, x, dim, leaving, own.cuts);
    }
  }
  if (!stay_routed && !own.cuts.empty())
    x = moved<op::ScatterAdd>(emitter, x, dim, positions_of(emitter, routing), {});
  for (const Cut& cut : cuts) {
    if (!x.placement.cut_by(cut.axis)) x.placement.make_partial(cut.axis, Reduction::sum);
  }
  return x;
}

PlacedValue reroute(Emitter& emitter, PlacedValue x, int dim, const Cuts& cuts) {
  Routing& routing = emitter.routings.at(cuts[0].routing);
  const Layout& own = routing.layouts.at({});
  if (x.placement.cuts[dim] != own.cuts)
    x = moved<op::Gather>(emitter, x, dim, positions_of(emitter, routing), own.cuts);
  if (cuts == own.cuts) return x;
  const Layout& layout = routing.layouts.at(expert_axes_of(cuts));
  if (is_made(layout.leaving)) x = moved<op::Gather>(emitter, x, dim, layout.leaving, own.cuts);
  x = exchanged(emitter, x, dim, routing, layout, /*to_experts=*/true);
  return moved<op::Gather>(emitter, x, dim, layout.order, cuts);
}

PlacedValue masked(Emitter& emitter, const PlacedValue& x, int dim, double value) {
  const Cuts& cuts = x.placement.cuts[dim];
  const Routing& routing = emitter.routings.at(cuts[0].routing);
  const TensorType type = emitter.type(x);
  Vectors v(emitter);
  const PlacedValue is_row = v.map(Function::lt, {routing.layouts.at(expert_axes_of(cuts)).experts,
                                                  v.number(expert_count(emitter, routing))});
  const PlacedValue padding = v.emit(op::Full{value}, {}, {}, DType::float64);
  return emitter.emit(op::Map{Function::where, arithmetic_type(type.dtype)},
                      {v.along(is_row, dim, type.ndim()), x, padding}, type, x.placement);
}

void describe_routed_dims(const Emitter& emitter, Probe& probe) {
  for (int dim = 0; dim < int(probe.placement.cuts.size()); ++dim) {
    Cuts& cuts = probe.placement.cuts[dim];
    if (!is_routed(cuts)) continue;
    const Routing& routing = emitter.routings.at(cuts[0].routing);
    probe.routed.push_back({.dim = dim,
                            .routing_probe = routing.probe,
                            .experts = expert_count(emitter, routing),
                            .expert_axes = expert_axes_of(cuts)});
    cuts = plain_cuts(axes_of(cuts));
  }
}

}  // namespace shardcheck
