#include "checker/calls/job_spelling.hpp"

#include <algorithm>

namespace shardcheck::traces {
namespace {

// NCCL logs one member's part, and PyTorch both buffers, of which the plan counts the whole.
std::optional<int64_t> whole_count(const BufferSizes& buffers, const RecordedCall& planned) {
  const KindInfo& info = planned.terms.info();
  if (!buffers.input) return std::nullopt;
  if ((info.splits_operand || info.joins_result) && !buffers.output)
    return capped_product(*buffers.input, int64_t(planned.group->size()));
  return info.counts_result() ? buffers.output : buffers.input;
}

bool only_copies(const CallTerms& terms) {
  return terms.kind == Collective::all_gather || terms.kind == Collective::broadcast;
}

void add_as_transfers(const RecordedCall& all_to_all, int rank, std::vector<RecordedCall>& calls) {
  const CallTerms& whole = all_to_all.terms;
  const std::vector<int>& members = *all_to_all.group;
  for (size_t i = 0; i < members.size(); ++i) {
    if (members[i] == rank) continue;
    for (const Collective kind : {Collective::send, Collective::recv}) {
      const Shape& parts = kind == Collective::send ? whole.sent : whole.received;
      const int64_t count = parts.empty() ? *whole.count / std::ssize(members) : parts[i];
      if (count == 0) continue;
      RecordedCall& transfer = calls.emplace_back(all_to_all);
      transfer.terms = {.kind = kind, .dtype = whole.dtype, .count = count};
      transfer.peer = members[i];
    }
  }
}

}  // namespace

CallTerms as_in_spec(const RecordedCall& planned) {
  CallTerms terms = planned.terms.essentials();
  if (terms.root)
    terms.root = int(std::ranges::find(*planned.group, *terms.root) - planned.group->begin());
  return terms;
}

JobSpelling::JobSpelling(const Trace& trace, bool may_count_bytes) : trace_(trace) {
  if (trace.source != TraceSource::log) return;
  for (const CallTerms& terms : trace.terms.values()) {
    counts_bytes_ = counts_bytes_ || (may_count_bytes && only_copies(terms));
    logs_transfers_ = logs_transfers_ || terms.is_transfer();
    if (terms.kind == Collective::all_to_all) all_to_alls_.push_back(terms);
  }
}

// NCCL has an all-to-all of its own only from 2.28 on, and only for equal parts.
std::vector<RecordedCall> JobSpelling::as_made(std::vector<RecordedCall> planned, int rank) const {
  if (!logs_transfers_) return planned;
  std::vector<RecordedCall> calls;
  for (RecordedCall& call : planned) {
    const auto is_it = [&](const CallTerms& terms) { return fits(terms, call); };
    const bool is_even = call.terms.sent.empty() && call.terms.received.empty();
    if (call.terms.kind == Collective::all_to_all &&
        !(is_even && std::ranges::any_of(all_to_alls_, is_it))) {
      add_as_transfers(call, rank, calls);
    } else {
      calls.push_back(std::move(call));
    }
  }
  return calls;
}

bool JobSpelling::is_in_bytes(const CallTerms& terms) const {
  return counts_bytes_ && only_copies(terms);
}

bool JobSpelling::fits(const CallTerms& terms, const RecordedCall& planned) const {
  if (!terms.kind) return true;
  if (planned.terms.kind == Collective::barrier && may_be_barrier(terms)) return true;
  CallTerms made = terms.essentials();
  made.count = whole_count(terms.buffers, planned);
  CallTerms wanted =
      trace_.source == TraceSource::record ? planned.terms.essentials() : as_in_spec(planned);
  if (trace_.library == KnownLibrary::gloo && wanted.kind == Collective::reduce_scatter &&
      made.kind == Collective::all_reduce)
    made.kind = Collective::reduce_scatter;
  if (planned.terms.has_sizes_from_data) wanted.count.reset();
  if (is_in_bytes(made)) {
    wanted.count = wanted.bytes();
    wanted.dtype.reset();
  }
  // A log does not show the factor of a pre-multiplied sum, which may stand for the plan's scaling.
  if (trace_.source == TraceSource::log && made.op && std::holds_alternative<OtherName>(*made.op) &&
      (wanted.op == Reduction::sum || wanted.op == Reduction::avg))
    made.op.reset();
  return !first_difference(made, wanted);
}

bool JobSpelling::is_ignored(const CallTerms& terms, const std::vector<RecordedCall>& planned) {
  static const ElementType int32 = type_named("int32");
  const auto is_like = [&](const RecordedCall& call) {
    return call.terms.kind == terms.kind && (!terms.is_transfer() || call.terms.count == 0);
  };
  // Some releases leave the empty parts of an all-to-all out, and some do not.
  const bool is_empty_transfer = terms.is_transfer() && terms.buffers.input == 0;
  return (terms.kind == Collective::barrier || is_empty_transfer ||
          (terms.kind == Collective::broadcast && terms.dtype == int32)) &&
         std::ranges::none_of(planned, is_like);
}

// PyTorch's barrier is the sum of one float, or in older releases of one byte.
bool JobSpelling::may_be_barrier(const CallTerms& terms) const {
  static const ElementType uint8 = type_named("uint8");
  return trace_.source == TraceSource::log && terms.kind == Collective::all_reduce &&
         terms.buffers.input == 1 && terms.op == Reduction::sum &&
         (terms.dtype == DType::float32 || terms.dtype == uint8);
}

bool JobSpelling::may_be_of_int32(const CallTerms& terms) const {
  return is_in_bytes(terms) && terms.kind == Collective::broadcast && terms.root == 0 &&
         terms.buffers.input.value_or(0) % 4 == 0;
}

bool JobSpelling::is_start_up(const CallTerms& terms, const CallTerms* previous) const {
  if (terms.kind == Collective::broadcast || terms.kind == Collective::barrier ||
      may_be_barrier(terms))
    return true;
  if (terms.kind != Collective::all_gather) return false;
  if (!is_in_bytes(terms)) return terms.dtype && is_integer(*terms.dtype);
  // Ranks gather one int64, and then perhaps objects of the size that it gives.
  const auto gathers_int64 = [](const CallTerms& of) {
    return of.kind == Collective::all_gather && of.buffers.input == 8;
  };
  return gathers_int64(terms) || (previous && gathers_int64(*previous));
}

}  // namespace shardcheck::traces
