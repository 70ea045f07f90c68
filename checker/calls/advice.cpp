#include "checker/calls/advice.hpp"

#include <array>

namespace shardcheck::traces {
namespace {

struct Advice {
  Fault fault;
  const char* usual;
  const char* for_spec = usual;
  const char* for_record = usual;  // A record shows that the rank did not crash or get stuck.
};

constexpr const char* look_after_last_call =
    "See what it did after its last call: it took another branch, ran out of data, crashed, or is "
    "stuck outside communication.";
constexpr const char* call_whatever_the_data =
    "Make the call on every rank that takes part, whatever its data.";

constexpr std::array advice_table{
    Advice{.fault = Fault::other_kind,
           .usual = "Make every rank of the group make the same calls in the same order."},
    Advice{.fault = Fault::other_type,
           .usual = "Cast the tensor to one type on every rank.",
           .for_spec = "Cast the operand to one type on every rank."},
    Advice{.fault = Fault::other_count,
           .usual = "If these are one call, pad the tensor to one size on every rank. If not, some "
                    "rank has skipped or reordered a call.",
           .for_spec =
               "Pad the operand to one size on every rank, and drop the padding after the call."},
    Advice{.fault = Fault::other_count_of_transfer,
           .usual = "Receive into a tensor of the size that is sent.",
           .for_spec = "Give `recv` the shape that is sent."},
    Advice{.fault = Fault::other_parts,
           .usual = "Make each rank's output splits what the others' input splits give it.",
           .for_spec = "Make each rank's `recv_sizes` what the others' `send_sizes` give it."},
    Advice{.fault = Fault::other_op,
           .usual = "Give every rank the same reduction.",
           .for_spec = "Give every rank the same `op`."},
    Advice{.fault = Fault::other_root,
           .usual = "Give every rank the same root.",
           .for_spec = "Give every rank the same value: it is a number in the group, not the "
                       "caller's own."},
    Advice{.fault = Fault::other_numbering,
           .usual = "List the axes in the same order on every rank."},
    Advice{.fault = Fault::lost_in_backward,
           .usual = "Keep the call in the backward pass of every rank: on each, its input must "
                    "depend on a param, and its result must reach the block's value."},
    Advice{.fault = Fault::missing_collective,
           .usual = look_after_last_call,
           .for_spec = "Make the call on every rank of the group: take it out of the condition, "
                       "and let idle ranks pass zeros.",
           .for_record = call_whatever_the_data},
    Advice{.fault = Fault::missing_transfer,
           .usual = look_after_last_call,
           .for_spec = "Give every send its recv, on the rank that it names.",
           .for_record = call_whatever_the_data},
    Advice{.fault = Fault::extra_call,
           .usual = "Make the call on every rank of the group, or on none."},
    Advice{.fault = Fault::cycle_of_transfers,
           .usual = "A send may block until it is received. Let one side receive first, or start "
                    "both together with batch_isend_irecv.",
           .for_spec = "A send blocks until it is received. Let one side receive first, or start "
                       "both together: group([send(...), recv(...)])."},
    Advice{.fault = Fault::cycle,
           .usual = "Make these calls in one order on every rank, and skip none.",
           .for_spec = "Make these calls in one order on every rank."},
    Advice{.fault = Fault::first_use,
           .usual = "Start transfers that depend on each other together, with batch_isend_irecv. "
                    "Before a batch of only some members, make a call of the whole group, such as "
                    "a barrier."},
    Advice{.fault = Fault::crossed_groups,
           .usual = "Start these collectives in one order on every rank, even with async_op."},
    Advice{.fault = Fault::lone_meets_batched,
           .usual = "Make both halves of a transfer with batch_isend_irecv, or neither."},
    Advice{.fault = Fault::transfer_to_self,
           .usual = "Copy the tensor instead, or put both halves in one batch_isend_irecv."},
    Advice{.fault = Fault::uneven_creation,
           .usual = "Make every group on every rank, member or not, and in one order. Or give "
                    "new_group use_local_synchronization=True."},
    Advice{.fault = Fault::absent_rank,
           .usual = "Look at the host and the output of each such rank: it crashed, was killed or "
                    "stalled before it could write."},
    Advice{.fault = Fault::unseen_member,
           .usual = "Trace the output, or the Flight Recorder dumps, of the other members too."},
    Advice{.fault = Fault::never_started,
           .usual = "Look at what its GPU was running: an earlier kernel has not ended."},
    Advice{.fault = Fault::stalled,
           .usual = "Look for a CUDA error in its output, and for an Xid in its host's kernel log. "
                    "Unless the code has caused it, restart without that host."},
    Advice{.fault = Fault::never_ends,
           .usual = "Check that the ranks give it one root, reduction and set of splits, which the "
                    "trace may not show; then the network and the GPUs."},
};

static_assert(
    [] {
      for (size_t i = 0; i < advice_table.size(); ++i) {
        if (size_t(advice_table[i].fault) != i) return false;
      }
      return advice_table.back().fault == Fault::never_ends;
    }(),
    "every fault needs its row, in the order of the enum");

}  // namespace

Fault fault_in(CallTerm term, bool is_transfer) {
  switch (term) {
    case CallTerm::kind: return Fault::other_kind;
    case CallTerm::type: return Fault::other_type;
    case CallTerm::op: return Fault::other_op;
    case CallTerm::root: return Fault::other_root;
    case CallTerm::numbering: return Fault::other_numbering;
    case CallTerm::count: break;
  }
  return is_transfer ? Fault::other_count_of_transfer : Fault::other_count;
}

std::string advice_for(Fault fault, TraceSource source) {
  const Advice& advice = advice_table[size_t(fault)];
  if (source == TraceSource::plan) return advice.for_spec;
  return source == TraceSource::record ? advice.for_record : advice.usual;
}

}  // namespace shardcheck::traces
