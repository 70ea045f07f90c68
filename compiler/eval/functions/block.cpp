// The functions of a `local` block: what a rank knows of the mesh, and its calls.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/eval/functions.hpp"
#include "compiler/eval/site.hpp"
#include "core/base/error.hpp"

namespace shardcheck {
namespace {

using A = const Arguments&;
using enum Collective;
using Rule = std::function<Value(Value gradient)>;

Value communicate(const Call& call, Value x, const Shape& shape) {
  // MPI and older releases of NCCL cannot reduce in 8 bits.
  if (is_float8(x.dtype()) && reduces(call.kind))
    return cast(communicate(call, cast(x, DType::float32), shape), x.dtype());
  return x.graph->add(call, {x}, {x.dtype(), shape});
}

// One call being read for one rank.
class CallReader {
 public:
  CallReader(A arguments, ExprSite& site)
      : a_(arguments), site_(site), rank_(*site.rank), axes_(axes_named(arguments["axis"], site)) {
    if (axes_.empty()) throw InputError("`axis` needs at least one axis");
    if (!rank_.log ||
        std::ranges::count(*rank_.log, a_.call().location, &WrittenCall::location) > 0)
      return;
    logged_ = &rank_.log->emplace_back(written());
  }

  int size() const { return rank_.mesh.group_size(axes_); }
  int index() const { return rank_.index_in(axes_); }
  bool is_reference() const { return rank_.is_reference; }

  Value x() const { return a_["x"].as<Value>() ? a_.x() : a_["x"].stored(site_.graph, "`x`"); }

  /// The length of this rank's chunk. It asks which rank this is only if that matters.
  int64_t own_length(int64_t length) const {
    return chunk_of(length, size(), length % size() == 0 ? 0 : index()).length;
  }

  Reduction op() const {
    const std::optional<Reduction> op =
        a_.has("op") ? parse_reduction(a_["op"].word("`op`")) : Reduction::sum;
    if (!op) throw InputError(a_.location("op"), "`op` must be sum, avg, max or min");
    if (logged_) {
      logged_->op = op;
      note_argument("op", *logged_);
    }
    return *op;
  }

  int member(const char* name) const {
    const int64_t number = a_.integer(name, 0);
    if (number >= 0 && number < size()) return int(number);
    if (size() == 1 && std::string_view(name) == "root") return 0;
    throw InputError(text("`{}` is {}, but the group has {}, numbered from 0", name, number,
                          counted(size(), "rank")));
  }

  Call call(Collective kind, Reduction op = Reduction::sum, int peer = 0) const {
    return {.kind = kind, .axes = axes_, .op = op, .peer = peer, .written = true};
  }

  Call cutting(Collective kind, int split_dim, int concat_dim,
               Reduction op = Reduction::sum) const {
    Call made = call(kind, op);
    made.split_dim = split_dim;
    made.concat_dim = concat_dim;
    return made;
  }

  /// `forward(x)`, with the backward rule that the call chooses. Where it must choose, `advice`
  /// says when each of the two rules is right.
  Value result(const std::function<Value(Value)>& forward,
               const std::vector<std::pair<std::string, Rule>>& rules,
               Reduction op = Reduction::sum, const std::vector<const char*>& advice = {}) const {
    std::vector<std::string> words;
    words.reserve(rules.size() + 1);
    for (const auto& [word, rule] : rules) words.push_back(word);
    words.emplace_back("none");
    const std::string chosen = a_.choice("backward", words);
    const bool is_unset = !a_.given("backward") && !advice.empty();
    const Value source = x();
    if (!adds(op)) return is_reference() ? detach(source) : forward(source);
    if (is_reference()) return source;
    if (logged_ && source.node().needs_gradient && !is_unset) {
      logged_->backward = chosen;
      logged_->backward_rules.assign(words.begin(), words.end() - 1);
      note_argument("backward", *logged_);
    }
    if (chosen == "none") return detach(forward(source));
    Rule rule = rules[std::ranges::find(words, chosen) - words.begin()].second;
    if (is_unset)
      rule = [refusal = unset_backward(words, advice)](Value) -> Value {
        throw InputError(refusal);
      };
    return with_gradient(forward(source), source,
                         [rule](const Backward& backward) { return rule(backward.gradient); });
  }

 private:
  void note_argument(const char* parameter, WrittenCall& call) const {
    if (a_.given(parameter)) call.arguments[parameter] = a_.location(parameter);
  }

  WrittenCall written() const {
    WrittenCall call{a_.call().location, site_.step, axes_};
    note_argument("axis", call);
    return call;
  }

  InputError unset_backward(const std::vector<std::string>& words,
                            const std::vector<const char*>& advice) const {
    std::vector<std::string> choices;
    for (size_t i = 0; i < advice.size(); ++i) {
      choices.push_back(text("if {}, write\n  {}", text(advice[i], rank_.mesh.label(axes_)),
                             written().text_with("backward", words[i])));
    }
    return {a_.call().location,
            text("a gradient reaches this {}, but it has no backward=", a_.call().text),
            join(choices, "\n")};
  }

  A a_;
  ExprSite& site_;
  RankView& rank_;
  Axes axes_;
  WrittenCall* logged_ = nullptr;
};

constexpr const char* gets_part = "each {} rank gets only a part of the result's gradient";
constexpr const char* gets_all = "every {} rank gets the result's whole gradient";

Value unchanged(Value x) { return x; }

// Rules outlive the reading of their call, so they hold values and never the CallReader.
Rule calling(Call call, std::optional<Shape> shape = {}) {
  return [call = std::move(call), shape = std::move(shape)](Value x) {
    return communicate(call, x, shape.value_or(x.shape()));
  };
}

Value averaged(Value gradient, Reduction op, int size) {
  return op == Reduction::avg ? gradient / size : gradient;
}

Object write_all_reduce(A a, ExprSite& site) {
  const CallReader w(a, site);
  const Reduction op = w.op();
  const Rule reduced = calling(w.call(all_reduce, op));
  return w.result(reduced, {{"all_reduce", reduced}, {"identity", unchanged}}, op,
                  {gets_part, gets_all});
}

Object write_all_gather(A a, ExprSite& site) {
  const CallReader w(a, site);
  const Shape own = w.x().shape();
  const int dim = w.x().dim(a.integer("dim", 0));
  const bool splits = a.has("backward") && a["backward"].word("`backward`") == "split";
  const int64_t start = splits ? w.index() * own[dim] : 0;
  return w.result(
      calling(w.cutting(all_gather, 0, dim), with_dim(own, dim, own[dim] * w.size())),
      {{"reduce_scatter", calling(w.cutting(reduce_scatter, dim, 0), own)},
       {"split", [=](Value gradient) { return slice(gradient, dim, start, own[dim]); }}},
      Reduction::sum, {gets_part, gets_all});
}

Object write_broadcast(A a, ExprSite& site) {
  const CallReader w(a, site);
  const int root = w.member("root");
  const bool reduces = a.has("backward") && a["backward"].word("`backward`") == "reduce";
  const Rule to_root = [total = calling(w.call(Collective::reduce, Reduction::sum, root)),
                        kept = reduces && w.index() == root ? 1.0 : 0.0](Value gradient) {
    return total(gradient) * kept;
  };
  return w.result(calling(w.call(broadcast, Reduction::sum, root)),
                  {{"reduce", to_root}, {"identity", unchanged}}, Reduction::sum,
                  {gets_part, gets_all});
}

Object write_split(A a, ExprSite& site) {
  const CallReader w(a, site);
  const Shape before = w.x().shape();
  const int dim = w.x().dim(a.integer("dim", 0));
  const Interval own = chunk_of(before[dim], w.size(), w.index());
  return w.result([&](Value x) { return slice(x, dim, own.start, own.length); },
                  {{"pad",
                    [=](Value gradient) {
                      return pad(gradient, {dim, own.start}, before[dim]);
                    }},
                   {"all_gather", calling(w.cutting(all_gather, 0, dim), before)}},
                  Reduction::sum,
                  {"the operand's gradient may stay a partial sum over {}",
                   "every {} rank needs the operand's whole gradient"});
}

Object write_identity(A a, ExprSite& site) {
  const CallReader w(a, site);
  return w.result(unchanged,
                  {{"identity", unchanged}, {"all_reduce", calling(w.call(all_reduce))}});
}

Object write_reduce_scatter(A a, ExprSite& site) {
  const CallReader w(a, site);
  const Reduction op = w.op();
  const Shape before = w.x().shape();
  const int dim = w.x().dim(a.integer("dim", 0));
  const Rule gathered = [gather = calling(w.cutting(all_gather, 0, dim), before), op,
                         size = w.size()](Value gradient) {
    return averaged(gather(gradient), op, size);
  };
  return w.result(calling(w.cutting(reduce_scatter, dim, 0, op),
                          with_dim(before, dim, w.own_length(before[dim]))),
                  {{"all_gather", gathered}}, op);
}

int64_t total_of_sizes(std::span<const int64_t> sizes, int members) {
  for (const int64_t size : sizes) check_shape({size, members});
  if (int(sizes.size()) != members)
    throw InputError(text("{} must have a size for each of {}", sizes, counted(members, "rank")));
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
}

Value sizes_from_data(A a, const char* name, const CallReader& w) {
  const Value sizes = a.tensor(name);
  if (!is_integer(sizes.dtype()) || sizes.shape() != Shape{w.size()}) {
    throw InputError(a.location(name), text("`{}` must be an integer for each of {}, not {}", name,
                                            counted(w.size(), "rank"), sizes.type()));
  }
  return cast(sizes, DType::int64);
}

Value all_to_all_by_data(A a, const CallReader& w, Call call, double imbalance) {
  const int dim = call.split_dim;
  if (call.concat_dim != dim)
    throw InputError("with sizes that are tensors, `split_dim` and `concat_dim` must be one dim");
  if (!a.has("at_most")) {
    throw InputError(
        "sizes that come from data need `at_most`, the most rows that can arrive",
        text("size(AXIS) * {} is always enough, if no rank has more rows than this one",
             w.x().size(dim)));
  }
  const Shape before = w.x().shape();
  const Shape after = with_dim(before, dim, a.integer("at_most"));
  check_shape(after);
  const Value sent = sizes_from_data(a, "send_sizes", w);
  const Value received = sizes_from_data(a, "recv_sizes", w);
  const auto [fewer, more] = std::minmax(before[dim], after[dim]);
  if (w.is_reference()) {
    const Value kept = slice(w.x(), dim, 0, fewer);
    const Value is_row =
        map(Function::lt, {indices_along(*kept.graph, fewer, dim, kept.ndim()), received});
    const Value zero = full(*kept.graph, {kept.dtype(), {}}, 0);
    return pad(map(Function::where, {is_row, kept, zero}, kept.dtype()), {dim}, after[dim]);
  }
  call.planned_rows = int64_t(std::min(double(more), std::ceil(imbalance * double(fewer) - 1e-6)));
  const auto exchange = [call](Value from, Value to, const Shape& shape) {
    return [=](Value x) { return x.graph->add(call, {x, from, to}, {x.dtype(), shape}); };
  };
  return w.result(exchange(sent, received, after),
                  {{"all_to_all", exchange(received, sent, before)}});
}

Object write_all_to_all(A a, ExprSite& site) {
  const CallReader w(a, site);
  const Shape before = w.x().shape();
  Call there =
      w.cutting(all_to_all, w.x().dim(a.integer("split_dim")), w.x().dim(a.integer("concat_dim")));
  Shape after = with_dim(before, there.split_dim, w.own_length(before[there.split_dim]));
  after[there.concat_dim] *= w.size();
  if (a.has("send_sizes") != a.has("recv_sizes"))
    throw InputError("`send_sizes` and `recv_sizes` go together");
  if (a.has("send_sizes") && (a["send_sizes"].holds_tensor() || a["recv_sizes"].holds_tensor()))
    return all_to_all_by_data(a, w, there, site.spec.runtime.imbalance);
  if (a.has("at_most"))
    throw InputError(a.location("at_most"), "`at_most` is for sizes that are tensors");
  if (a.has("send_sizes") && !w.is_reference()) {
    const Shape sent = a.integers("send_sizes");
    const Shape received = a.integers("recv_sizes");
    there.split_sizes.assign(sent.begin(), sent.end());
    there.concat_sizes.assign(received.begin(), received.end());
    if (total_of_sizes(there.split_sizes, w.size()) != before[there.split_dim]) {
      throw InputError(text("`send_sizes` {} do not add up to dim {} of {}", there.split_sizes,
                            there.split_dim, before));
    }
    after = with_dim(before, there.split_dim, there.split_sizes[w.index()]);
    after[there.concat_dim] = total_of_sizes(there.concat_sizes, w.size());
  }
  Call back = there;
  std::swap(back.split_dim, back.concat_dim);
  std::swap(back.split_sizes, back.concat_sizes);
  return w.result(calling(there, after), {{"all_to_all", calling(back, before)}});
}

Object write_reduce(A a, ExprSite& site) {
  const CallReader w(a, site);
  const Reduction op = w.op();
  const int root = w.member("root");
  const Rule adjoint = [spread = calling(w.call(broadcast, Reduction::sum, root)), op,
                        size = w.size(), is_root = w.index() == root](Value gradient) {
    const Value from_root = averaged(spread(gradient), op, size);
    return is_root ? from_root : from_root + gradient;
  };
  return w.result(calling(w.call(Collective::reduce, op, root)), {{"broadcast", adjoint}}, op);
}

Object write_shift(A a, ExprSite& site) {
  const CallReader w(a, site);
  const auto by = int(apply<int64_t>(Function::mod, a.integer("by", 1), w.size(), 0));
  return w.result(calling(w.call(shift, Reduction::sum, by)),
                  {{"shift", calling(w.call(shift, Reduction::sum, (w.size() - by) % w.size()))}});
}

Call transfer(const CallReader& w, Collective kind, const char* peer) {
  if (w.is_reference()) {
    throw InputError(text("one device has nobody to {} {}", kind == send ? "send" : "receive",
                          kind == send ? "to" : "from"),
                     "give the block a `reference`: what one device computes in its place");
  }
  return w.call(kind, Reduction::sum, w.member(peer));
}

Object write_send(A a, ExprSite& site) {
  const CallReader w(a, site);
  const Value x = w.x();
  communicate(transfer(w, send, "to"), x, x.shape());
  return x;
}

Object write_recv(A a, ExprSite& site) {
  const Call call = transfer(CallReader(a, site), recv, "source");
  return site.graph.add(call, {},
                        {dtype_argument(a, site, site.graph.float_type), a.integers("shape")});
}

Object write_barrier(A a, ExprSite& site) {
  const CallReader w(a, site);
  const TensorType nothing{site.graph.float_type, {}};
  return w.is_reference() ? full(site.graph, nothing, 0)
                          : site.graph.add(w.call(barrier), {}, nothing);
}

// The calls among the arguments have been added already. This ties them together.
Object write_group(A a, ExprSite& site) {
  Call* previous = nullptr;
  std::vector<bool> waits(site.graph.size());
  for (int id = site.first_argument_node; id < site.graph.size(); ++id) {
    Node& node = site.graph[id];
    if (std::ranges::any_of(node.operands, [&](int operand) { return waits[operand]; })) {
      throw InputError("what a group receives can be used only after the group");
    }
    Call* call = std::get_if<Call>(&node.kind);
    if (!call) continue;
    if (!is_transfer(call->kind)) throw InputError("a group holds only `send` and `recv`");
    if (previous) previous->grouped_with_next = true;
    previous = call;
    waits[id] = true;
  }
  return a["calls"];
}

Object rank_in(A a, ExprSite& site) { return site.rank->index_in(axes_named(a["axis"], site)); }

Object size_of_group(A a, ExprSite& site) {
  return (site.rank ? site.rank->mesh : site.spec.mesh).group_size(axes_named(a["axis"], site));
}

}  // namespace

Builtins block_functions() {
  constexpr BuiltinTraits collective{.use = Use::block, .is_collective = true};
  // In the backward pass these make a call or do nothing, and a call goes by what it does.
  constexpr BuiltinTraits stands_for_call{.use = Use::block, .lists_gradient = false};
  return {{"rank", "axis", rank_in, {.use = Use::block}},
          {"size", "axis", size_of_group, {.use = Use::block, .allowed_in_constants = true}},
          {"all_reduce", "x axis op? backward?", write_all_reduce, collective},
          {"all_gather", "x axis dim? backward?", write_all_gather, collective},
          {"broadcast", "x axis root? backward?", write_broadcast, collective},
          {"split", "x axis dim? backward?", write_split, stands_for_call},
          {"identity", "x axis backward?", write_identity, stands_for_call},
          {"reduce_scatter", "x axis dim? op? backward?", write_reduce_scatter, collective},
          {"all_to_all", "x axis split_dim concat_dim backward? send_sizes? recv_sizes? at_most?",
           write_all_to_all, collective},
          {"reduce", "x axis root? op? backward?", write_reduce, collective},
          {"shift", "x axis by? backward?", write_shift, collective},
          {"send", "x axis to", write_send, collective},
          {"recv", "shape axis source dtype?", write_recv, collective},
          {"barrier", "axis", write_barrier, collective},
          {"group", "calls*", write_group, {.use = Use::block}}};
}

}  // namespace shardcheck
