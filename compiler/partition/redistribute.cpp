#include "compiler/partition/redistribute.hpp"

#include <algorithm>

#include "compiler/partition/routed_rows.hpp"

namespace shardcheck {
namespace {

bool starts_with(const Cuts& cuts, const Cuts& start) {
  return cuts.size() >= start.size() && std::equal(start.begin(), start.end(), cuts.begin());
}

// Each step makes one change of placement, and says whether it found one to make. They are tried in
// an order that keeps the tensor small while it travels: cut first, gather last.
class Redistribution {
 public:
  Redistribution(Emitter& emitter, PlacedValue x, const Placement& target, const char* reason)
      : emitter_(emitter),
        mesh_(emitter.mesh()),
        x_(std::move(x)),
        now_(x_.placement),
        target_(target),
        type_(emitter.type(x_)),
        reason_(reason) {}

  PlacedValue run() {
    reduce_if_order_matters();
    while (cut() || reduce_scatter() || all_to_all() || all_reduce() || all_gather()) {
    }
    make_partial();
    return x_;
  }

 private:
  // The cuts that `dim` can be given next.
  Cuts missing(int dim) const {
    if (!starts_with(target_.cuts[dim], now_.cuts[dim])) return {};
    return {target_.cuts[dim].begin() + int(now_.cuts[dim].size()), target_.cuts[dim].end()};
  }

  // Whether one call over all these axes cuts `dim` as they would in turn.
  bool merge(int dim, const Cuts& all, const Cuts& together) const {
    return std::ranges::all_of(together, &Cut::is_plain) &&
           divides_evenly(type_.shape[dim], all, mesh_);
  }

  bool stays_partial(const Partial& partial) const {
    const std::optional<Reduction> wanted = target_.partial_on(partial.axis);
    return wanted == partial.op ||
           (wanted && adds(*wanted) && adds(partial.op) && is_floating(type_.dtype));
  }

  void communicate(Call call, Placement after) {
    x_ = emitter_.call(std::move(call), x_, std::move(after), reason_);
  }

  // Turns a dim's order into that of the members' pieces side by side, or back.
  void reorder(int dim, const Cut& cut, bool to_members) {
    if (cut.is_plain()) return;
    const int64_t length = piece_length(type_.shape[dim], now_.cuts[dim], mesh_, 0);
    const int members = mesh_.size(cut.axis);
    const int64_t width = length / members / cut.blocks;
    Segments order(size_t(members) * cut.blocks);
    for (int member = 0; member < members; ++member) {
      for (int block = 0; block < cut.blocks; ++block) {
        const int in_dim =
            block * members + (cut.mirrored && block % 2 == 1 ? members - 1 - member : member);
        const int by_member = member * cut.blocks + block;
        order[to_members ? by_member : in_dim] = {(to_members ? in_dim : by_member) * width, width};
      }
    }
    x_ = emitter_.emit(action::TakeSegments{dim, {order}}, {x_}, type_, now_);
  }

  // A maximum of sums is not a sum of maxima, nor are integer averages exchangeable.
  void reduce_if_order_matters() {
    const auto commutes = [&](const Partial& a, const Partial& b) {
      return is_floating(type_.dtype) ? a.op == b.op || (adds(a.op) && adds(b.op))
                                      : a.op == b.op && a.op != Reduction::avg;
    };
    std::vector<Partial> all = now_.partials;
    all.insert(all.end(), target_.partials.begin(), target_.partials.end());
    const bool any_order =
        std::ranges::all_of(all, [&](const Partial& partial) { return commutes(all[0], partial); });
    if (any_order || now_.partials == target_.partials || all.size() == 1) return;
    while (!now_.partials.empty()) {
      Placement after = now_;
      after.partials.pop_back();
      communicate({.kind = Collective::all_reduce,
                   .axes = {now_.partials.back().axis},
                   .op = now_.partials.back().op},
                  after);
    }
  }

  bool cut() {
    for (int dim = 0; dim < type_.ndim(); ++dim) {
      Cuts cuts = missing(dim);
      cuts.erase(std::ranges::find_if(
                     cuts, [&](const Cut& next) { return !now_.is_replicated_on(next.axis); }),
                 cuts.end());
      if (cuts.empty()) continue;
      Placement after = now_;
      after.cuts[dim].insert(after.cuts[dim].end(), cuts.begin(), cuts.end());
      x_ = emitter_.emit(action::TakePiece{dim, cuts}, {x_}, type_, after);
      return true;
    }
    return false;
  }

  bool reduce_scatter() {
    for (int dim = 0; dim < type_.ndim(); ++dim) {
      const Cuts wanted = missing(dim);
      const std::optional<Reduction> op =
          wanted.empty() ? std::nullopt : now_.partial_on(wanted[0].axis);
      if (!op) continue;
      Placement after = now_;
      Cuts together;
      for (const Cut& next : wanted) {
        together.push_back(next);
        if (together.size() > 1 &&
            (now_.partial_on(next.axis) != op || !merge(dim, target_.cuts[dim], together))) {
          together.pop_back();
          break;
        }
        after.adopt(next.axis, target_);
      }
      reorder(dim, together[0], true);
      communicate({.kind = Collective::reduce_scatter,
                   .axes = axes_of(together),
                   .op = *op,
                   .split_dim = dim},
                  after);
      return true;
    }
    return false;
  }

  bool all_to_all() {
    for (int dim = 0; dim < type_.ndim(); ++dim) {
      const Cuts wanted = missing(dim);
      const int from = wanted.empty() ? -1 : now_.dim_cut_by(wanted[0].axis);
      if (from < 0 || from == dim || now_.cuts[from].back().axis != wanted[0].axis) continue;
      const Cut leaving = now_.cuts[from].back();
      Placement after = now_;
      after.adopt(leaving.axis, target_);
      reorder(dim, wanted[0], true);
      communicate({.kind = Collective::all_to_all,
                   .axes = {leaving.axis},
                   .split_dim = dim,
                   .concat_dim = from},
                  after);
      reorder(from, leaving, false);
      return true;
    }
    return false;
  }

  bool all_reduce() {
    Call call{Collective::all_reduce};
    Placement after = now_;
    for (const Partial& partial : now_.partials) {
      if (stays_partial(partial) || target_.cut_by(partial.axis) ||
          (!call.axes.empty() && partial.op != call.op))
        continue;
      call.axes.push_back(partial.axis);
      call.op = partial.op;
      after.replicate(partial.axis);
    }
    if (call.axes.empty()) return false;
    communicate(call, after);
    return true;
  }

  bool all_gather() {
    // An axis that is wanted on no other dim goes first, which may let another move by all_to_all.
    for (const bool even_if_wanted : {false, true}) {
      for (int dim = 0; dim < type_.ndim(); ++dim) {
        Placement after = now_;
        Cuts together;
        for (Cuts& left = after.cuts[dim]; !starts_with(target_.cuts[dim], left); left.pop_back()) {
          const int wanted_on = target_.dim_cut_by(left.back().axis);
          if (wanted_on >= 0 && wanted_on != dim && (!even_if_wanted || !together.empty())) break;
          together.insert(together.begin(), left.back());
          if (together.size() == 1 || merge(dim, now_.cuts[dim], together)) continue;
          together.erase(together.begin());
          break;
        }
        if (together.empty()) continue;
        communicate({.kind = Collective::all_gather, .axes = axes_of(together), .concat_dim = dim},
                    after);
        reorder(dim, together[0], false);
        return true;
      }
    }
    return false;
  }

  void make_partial() {
    int64_t numerator = target_.divisor;
    int64_t denominator = now_.divisor;
    for (const auto& [axis, op] : target_.partials) {
      const std::optional<Reduction> held = now_.partial_on(axis);
      if (held && held != op) (op == Reduction::avg ? numerator : denominator) *= mesh_.size(axis);
      if (held || op != Reduction::sum) continue;
      // The axis's first rank keeps the value, and the others hold zeros.
      const PlacedValue coordinate = emitter_.piece_start(mesh_.size(axis), {{axis}});
      x_ = emitter_.emit(op::Map{Function::where, arithmetic_type(type_.dtype)},
                         {coordinate, emitter_.scalar(0), x_}, type_, now_);
    }
    x_ = emitter_.scale(x_, numerator, denominator);
    x_.placement = target_;
  }

  Emitter& emitter_;
  const Mesh& mesh_;
  PlacedValue x_;
  const Placement& now_;  // Always x_'s.
  const Placement& target_;
  TensorType type_;
  const char* reason_;
};

Placement meeting_placement(const std::vector<PlacedValue>& terms, const Placement& meeting) {
  const Placement& first = terms[0].placement;
  const auto all_have = [&](const auto& property) {
    return std::ranges::all_of(terms, [&](const PlacedValue& term) {
      return property(term.placement) == property(first);
    });
  };
  Placement common = all_have([](const Placement& placement) { return placement.cuts; })
                         ? first.shards()
                         : meeting.shards();
  if (all_have([](const Placement& placement) { return placement.divisor; }))
    common.divisor = first.divisor;
  // A replicated term joins a partial sum for free, and is then reduced with it.
  for (const PlacedValue& term : terms) {
    for (const Partial& partial : term.placement.partials) {
      if (!adds(partial.op) || common.cut_by(partial.axis)) continue;
      const bool agreed =
          all_have([&](const Placement& placement) { return placement.partial_on(partial.axis); });
      common.make_partial(partial.axis, agreed ? partial.op : Reduction::sum);
    }
  }
  return common;
}

}  // namespace

PlacedValue redistribute(Emitter& emitter, PlacedValue x, const Placement& target,
                         const char* reason) {
  if (x.placement == target) return x;
  const auto is_same_route = [&](int dim) {
    const Cuts& now = x.placement.cuts[dim];
    return is_routed(now) && is_routed(target.cuts[dim]) &&
           now[0].routing == target.cuts[dim][0].routing;
  };
  for (int dim = 0; dim < int(target.cuts.size()); ++dim) {
    if (is_routed(x.placement.cuts[dim]) && x.placement.cuts[dim] != target.cuts[dim])
      x = unroute(emitter, x, dim, is_same_route(dim));
  }
  for (int dim = 0; dim < int(target.cuts.size()); ++dim) {
    if (!is_routed(target.cuts[dim]) || x.placement.cuts[dim] == target.cuts[dim]) continue;
    Placement before = target;
    before.cuts[dim] = is_same_route(dim) ? x.placement.cuts[dim] : Cuts{};
    return reroute(emitter, redistribute(emitter, x, before, reason), dim, target.cuts[dim]);
  }
  return Redistribution(emitter, std::move(x), target, reason).run();
}

PlacedValue without_routed_cuts(Emitter& emitter, PlacedValue x) {
  for (int dim = 0; dim < int(x.placement.cuts.size()); ++dim) {
    if (is_routed(x.placement.cuts[dim])) x = unroute(emitter, x, dim, /*stay_routed=*/false);
  }
  return x;
}

PlacedValue add_all(Emitter& emitter, const std::vector<PlacedValue>& terms,
                    const Placement& meeting, const char* reason) {
  std::vector<PlacedValue> sums;
  for (const PlacedValue& term : terms) {
    const auto alike = std::ranges::find(sums, term.placement, &PlacedValue::placement);
    const bool is_linear = std::ranges::all_of(term.placement.partials, adds, &Partial::op);
    if (alike != sums.end() && is_linear) {
      *alike = emitter.combine(Function::add, *alike, term);
    } else {
      sums.push_back(term);
    }
  }
  if (sums.size() == 1) return sums[0];
  const Placement common = meeting_placement(sums, meeting);
  PlacedValue total = redistribute(emitter, sums[0], common, reason);
  for (size_t i = 1; i < sums.size(); ++i)
    total = emitter.combine(Function::add, total, redistribute(emitter, sums[i], common, reason));
  return total;
}

}  // namespace shardcheck
