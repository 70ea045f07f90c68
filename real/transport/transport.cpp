#include "real/transport/transport.hpp"

#include <cmath>
#include <deque>
#include <numeric>
#include <stdexcept>

#include "core/base/error.hpp"

namespace shardcheck::real {
namespace {

Shape counts_of(const std::vector<Tensor>& parts) {
  Shape counts;
  for (const Tensor& part : parts) counts.push_back(part.count());
  return counts;
}

bool all_equal(const Shape& counts) {
  return std::ranges::count(counts, counts[0]) == int64_t(counts.size());
}

int64_t total(const Shape& counts) {
  return std::accumulate(counts.begin(), counts.end(), int64_t{0});
}

}  // namespace

GroupRanks carrying_group(const Call& call, const Mesh& mesh, int rank) {
  if (!is_transfer(call.kind)) return call.members(mesh, rank);
  GroupRanks everyone(mesh.rank_count());
  std::iota(everyone.begin(), everyone.end(), 0);
  return everyone;
}

// The wire's calls for messages that start together. What is written down of each is read from the
// buffers and numbers that go to the wire, so that it can be held against the plan.
class WireTransport::Batch {
 public:
  explicit Batch(WireTransport& owner) : owner_(owner), device_(owner.device_) {}

  void add(Message& message) {
    using enum Collective;
    message_ = &message;
    const Call& call = message.call();
    group_ = std::make_shared<const GroupRanks>(
        carrying_group(call, owner_.programs_.mesh, owner_.rank_));
    own_ = int(std::ranges::find(*group_, owner_.rank_) - group_->begin());
    // Booleans travel as bytes, and their sum is whether any is true.
    const bool is_boolean = message.result_type->dtype == DType::boolean;
    op_ = !adds(call.op) ? call.op : is_boolean ? Reduction::max : Reduction::sum;
    switch (call.kind) {
      case all_reduce: add_whole_buffer_call(WireKind::all_reduce); break;
      case reduce: add_whole_buffer_call(WireKind::reduce); break;
      case broadcast: add_whole_buffer_call(WireKind::broadcast); break;
      case all_gather: add_all_gather(); break;
      case reduce_scatter: add_reduce_scatter(); break;
      case all_to_all: add_all_to_all(); break;
      case shift: add_shift(); break;
      case barrier: add_barrier(); break;
      case send: add_send(); break;
      case recv: add_recv(); break;
      case gather_to_root:
      case scatter_from_root:
      case other: throw std::logic_error("a program has a kind of call that no spec can name");
    }
    issued.back().batched_with_next = call.grouped_with_next;
  }

  void give_results() {
    for (auto& [message, make] : results_)
      message->result = device_.reshape(make(), message->result_type->shape);
  }

  std::vector<WireCall> calls;
  std::vector<RecordedCall> issued;

 private:
  int members() const { return int(group_->size()); }

  Tensor flat(const Tensor& tensor) const {
    return device_.reshape(device_.dense(tensor), {tensor.count()});
  }

  Tensor buffer(int64_t count) const {
    return device_.allocate({message_->result_type->dtype, {count}});
  }

  Tensor copied_into(const Tensor& target, const Tensor& source) const {
    device_.launch(op::Map{Function::copy, arithmetic_type(source.dtype())}, {&source, 1}, target);
    return target;
  }

  void post(WireKind kind, const Tensor& send, const Tensor& receive, int64_t count, int peer = 0) {
    if (count == 0) return;
    calls.push_back({.kind = kind,
                     .group = group_.get(),
                     .send = send,
                     .receive = receive,
                     .count = count,
                     .op = op_,
                     .peer = peer});
  }

  // `member` is the root or the other end, as a number in the group.
  RecordedCall& write_down(Collective kind, const Tensor& tensor, int64_t count, int member = 0) {
    const Program& program = owner_.programs_.program(owner_.rank_);
    const KindInfo& info = kind_info(kind);
    RecordedCall call{.terms = {.kind = kind, .count = count},
                      .group = group_,
                      .peer = info.is_transfer ? group_->at(member) : -1,
                      .blocking = message_->call().stream == 0,
                      .instruction = int(message_->instruction - program.instructions.data())};
    if (info.has_data) call.terms.dtype = tensor.dtype();
    if (info.reduces) call.terms.op = message_->call().op;
    if (info.root == RootMeaning::member) call.terms.root = group_->at(member);
    return issued.emplace_back(std::move(call));
  }

  void set_result(std::function<Tensor()> make) {
    results_.emplace_back(message_, std::move(make));
  }

  // NCCL's own average rounds 1/n to the buffer's type, so the sum is divided here.
  void set_result(const Tensor& tensor, bool is_reduced = false) {
    const int divisor = is_reduced && message_->call().op == Reduction::avg ? members() : 1;
    set_result([this, tensor, divisor] {
      return divisor == 1 ? tensor : device_.average(tensor, divisor);
    });
  }

  void add_whole_buffer_call(WireKind wire_kind) {
    const Collective kind = message_->call().kind;
    const bool has_root = kind_info(kind).root == RootMeaning::member;
    const int root = has_root && members() > 1 ? message_->call().peer : 0;
    const int64_t count = message_->operand.count();
    const bool sends = kind != Collective::broadcast || own_ == root;
    const bool receives = kind != Collective::reduce || own_ == root;
    const Tensor receive = receives ? buffer(count) : Tensor();
    Tensor send = sends ? flat(message_->operand) : Tensor();
    if (owner_.manner_.in_place && sends && receives) send = copied_into(receive, send);
    post(wire_kind, send, receive, count, root);
    write_down(kind, sends ? send : receive, count, root);
    set_result(receives ? receive : message_->operand, receives && reduces(kind));
  }

  // The operand's part for each member, as views.
  std::vector<Tensor> split_parts() const {
    const Call& call = message_->call();
    const Tensor& operand = message_->operand;
    std::vector<Tensor> parts(members());
    for (int member = 0; member < members(); ++member) {
      parts[member] =
          operand.narrow(call.split_dim, call.split_part(operand.shape(), members(), member));
    }
    return parts;
  }

  // Lays a part from each member side by side in `whole`, and makes the result of them.
  std::vector<Tensor> parts_to_join(const Tensor& whole) {
    const Call& call = message_->call();
    const TensorType& type = *message_->result_type;
    std::vector<Tensor> parts;
    int64_t start = 0;
    for (int member = 0; member < members(); ++member) {
      const Shape shape = with_dim(type.shape, call.concat_dim,
                                   call.concat_part(type.shape, members(), member).length);
      parts.push_back(whole.view(shape, dense_strides(shape), start));
      start += parts.back().count();
    }
    if (element_count({type.shape.begin(), type.shape.begin() + call.concat_dim}) == 1) {
      set_result(whole);
    } else {
      set_result([this, parts, &call, &type] {
        return device_.compute(op::Concat{call.concat_dim}, parts, type);
      });
    }
    return parts;
  }

  void transfer_parts(const std::vector<Tensor>& sent, const std::vector<Tensor>& received) {
    for (int member = 0; member < members(); ++member) {
      if (member == own_) {
        copied_into(received[own_], device_.reshape(sent[own_], received[own_].shape()));
        continue;
      }
      post(WireKind::send, flat(sent[member]), {}, sent[member].count(), member);
      post(WireKind::recv, {}, received[member], received[member].count(), member);
    }
  }

  void add_all_gather() {
    const Tensor whole = buffer(message_->result_type->count());
    const std::vector<Tensor> parts = parts_to_join(whole);
    const Shape counts = counts_of(parts);
    Tensor own = flat(message_->operand);
    if (!all_equal(counts)) {
      transfer_parts(std::vector(members(), own), parts);
    } else {
      if (owner_.manner_.in_place) own = copied_into(flat(parts[own_]), own);
      post(WireKind::all_gather, own, whole, own.count());
    }
    CallTerms& terms = write_down(Collective::all_gather, whole, total(counts)).terms;
    terms.received = counts;
    terms.received[own_] = own.count();
    terms.drop_equal_parts();
  }

  void add_reduce_scatter() {
    const std::vector<Tensor> parts = split_parts();
    const Shape counts = counts_of(parts);
    const Tensor packed = buffer(total(counts));
    std::vector<Tensor> blocks;
    for (int64_t start = 0; const Tensor& part : parts) {
      blocks.push_back(
          copied_into(packed.view(part.shape(), dense_strides(part.shape()), start), part));
      start += part.count();
    }
    const Tensor own = owner_.manner_.in_place ? blocks[own_] : buffer(counts[own_]);
    if (all_equal(counts)) {
      post(WireKind::reduce_scatter, packed, own, own.count());
    } else {
      for (int owner = 0; owner < members(); ++owner)
        post(WireKind::reduce, blocks[owner], owner == own_ ? own : Tensor(), counts[owner], owner);
    }
    CallTerms& terms = write_down(Collective::reduce_scatter, packed, packed.count()).terms;
    terms.sent = counts;
    terms.drop_equal_parts();
    set_result(own, true);
  }

  void add_all_to_all() {
    const std::vector<Tensor> sent = split_parts();
    const std::vector<Tensor> received = parts_to_join(buffer(message_->result_type->count()));
    transfer_parts(sent, received);
    CallTerms& terms = write_down(Collective::all_to_all, sent[0], total(counts_of(sent))).terms;
    terms.sent = counts_of(sent);
    terms.received = counts_of(received);
    terms.drop_equal_parts();
  }

  void add_shift() {
    const auto [to, from] = shift_peers(own_, message_->call().peer, members());
    const Tensor sent = flat(message_->operand);
    const Tensor received = to == own_ ? sent : buffer(message_->result_type->count());
    if (to != own_) {
      post(WireKind::send, sent, {}, sent.count(), to);
      post(WireKind::recv, {}, received, received.count(), from);
    }
    write_down(Collective::send, sent, sent.count(), to).batched_with_next = true;
    write_down(Collective::recv, received, received.count(), from);
    set_result(received);
  }

  void add_barrier() {
    const Tensor zero = device_.compute(op::Full{}, {}, *message_->result_type);
    post(WireKind::all_reduce, zero, buffer(1), 1);
    write_down(Collective::barrier, zero, 0);
    set_result(zero);
  }

  int other_end() const {
    return owner_.programs_.mesh.member(owner_.rank_, message_->call().axes, message_->call().peer);
  }

  void add_send() {
    const Tensor sent = flat(message_->operand);
    if (other_end() == own_) {
      sent_to_self_.push_back(sent);
    } else {
      post(WireKind::send, sent, {}, sent.count(), other_end());
    }
    write_down(Collective::send, sent, sent.count(), other_end());
    set_result(message_->operand);
  }

  void add_recv() {
    const Tensor received = buffer(message_->result_type->count());
    write_down(Collective::recv, received, received.count(), other_end());
    if (other_end() != own_) {
      post(WireKind::recv, {}, received, received.count(), other_end());
      return set_result(received);
    }
    set_result([this] {
      ensure(!sent_to_self_.empty(), "a rank receives from itself what it has not sent");
      Tensor first = sent_to_self_.front();
      sent_to_self_.pop_front();
      return first;
    });
  }

  WireTransport& owner_;
  Device& device_;
  std::vector<std::pair<Message*, std::function<Tensor()>>> results_;
  std::deque<Tensor> sent_to_self_;

  // Of the message being added. `issued` keeps each group alive for the wire's calls.
  Message* message_ = nullptr;
  SharedRanks group_;
  int own_ = 0;
  Reduction op_ = Reduction::sum;
};

// On buffers of its own, since a call in place changes them each time. The best round counts, so
// that a moment's delay does not pass for a slow link.
double WireTransport::time(std::span<Message> messages) {
  constexpr int rounds = 3;
  constexpr int repeats = 4;
  Batch spare(*this);
  for (Message& message : messages) spare.add(message);
  double best = HUGE_VAL;
  for (int round = 0; round < rounds; ++round)
    best = std::min(best, wire_.time(spare.calls, repeats));
  return best;
}

void WireTransport::communicate(std::span<Message> messages) {
  const bool overlaps = messages[0].call().stream != 0;
  if (overlaps) wire_.begin_overlap();
  {
    // The batch's buffers are freed on the stream that uses them.
    Batch batch(*this);
    for (Message& message : messages) batch.add(message);
    if (!overlaps) wire_.finish_work();
    listener_.entered(batch.issued);
    wire_.exchange(batch.calls);
    if (!overlaps) {
      wire_.finish_work();
      listener_.left(manner_.is_timed ? time(messages) : 0);
    }
    batch.give_results();
  }
  if (!overlaps) return;
  std::vector<Tensor> inputs;
  std::vector<Tensor> results;
  for (const Message& message : messages) {
    inputs.push_back(message.operand);
    results.push_back(message.result);
  }
  wire_.end_overlap(inputs, results);
}

}  // namespace shardcheck::real
