#include "checker/calls/call_comparison.hpp"

#include <algorithm>

#include "core/base/text.hpp"
#include "core/program/call_log.hpp"

namespace shardcheck {
namespace {

// A call that communicates, with its batch and its wait counted among such calls only.
struct Entry {
  const RecordedCall* call;
  bool batched_with_next = false;
  std::optional<size_t> awaited_before = {};
};

using Entries = std::vector<Entry>;

bool communicates(const RecordedCall& call) { return call.group->size() > 1; }

Entries canonical(std::span<const RecordedCall> calls) {
  std::vector<size_t> kept_before(calls.size() + 1);
  for (size_t i = 0; i < calls.size(); ++i)
    kept_before[i + 1] = kept_before[i] + (communicates(calls[i]) ? 1 : 0);
  Entries entries;
  size_t batch = 0;
  for (size_t i = 0; i < calls.size(); ++i) {
    if (communicates(calls[i])) {
      entries.push_back({&calls[i]});
      // Older records lack implied waits.
      if (const std::optional<int> later = calls[i].calls_before_wait;
          later && !calls[i].is_wait_implied)
        entries.back().awaited_before = kept_before[std::min(i + 1 + *later, calls.size())];
    }
    if (calls[i].batched_with_next && i + 1 < calls.size()) continue;
    // In a batch, only the transfers in one direction with one peer keep their order.
    std::ranges::stable_sort(std::span(entries).subspan(batch), {}, [](const Entry& entry) {
      const RecordedCall& call = *entry.call;
      return call.is_transfer() ? std::pair(call.peer, call.terms.kind == Collective::recv)
                                : std::pair(-1, false);
    });
    for (; batch < entries.size(); ++batch)
      entries[batch].batched_with_next = batch + 1 < entries.size();
  }
  return entries;
}

// Empty if they are the same call. Beside its terms, a rank's call has a group, a peer and a step.
std::string_view differing_term(const RecordedCall& a, const RecordedCall& b) {
  if (a.terms.kind != b.terms.kind) return to_string(CallTerm::kind);
  if (!a.is_transfer() && a.group != b.group && *a.group != *b.group) return "group";
  if (const std::optional<CallTerm> term = first_difference(a.terms, b.terms))
    return to_string(*term);
  if (a.peer != b.peer) return "peer";
  return a.step != b.step ? "training step" : "";
}

bool same_call(const Entry& a, const Entry& b) { return differing_term(*a.call, *b.call).empty(); }

// What a rank does otherwise than it should.
struct Deviation {
  std::string words;
  bool is_omission = false;  // The call to point to is then the one that was wanted.
};

// How many calls agree, from these two places on.
size_t agreeing_run(const Entries& wanted, size_t i, const Entries& made, size_t j) {
  size_t length = 0;
  while (i + length < wanted.size() && j + length < made.size() &&
         same_call(wanted[i + length], made[j + length]))
    ++length;
  // Reaching both ends together is better than any run that does not.
  return i + length == wanted.size() && j + length == made.size() ? SIZE_MAX : length;
}

// The edit at `at` after which the longest run of calls agrees.
Deviation likeliest_edit(const Entries& wanted, const Entries& made, size_t at) {
  Deviation dropped{.words = "lacks a call", .is_omission = true};
  Deviation added{"makes an extra call"};
  if (at == made.size()) return dropped;
  if (at == wanted.size()) return added;
  const std::string_view term = differing_term(*wanted[at].call, *made[at].call);
  if (at + 1 < std::min(wanted.size(), made.size()) && same_call(wanted[at], made[at + 1]) &&
      same_call(wanted[at + 1], made[at]) &&
      agreeing_run(wanted, at + 2, made, at + 2) >= agreeing_run(wanted, at + 1, made, at) &&
      agreeing_run(wanted, at + 2, made, at + 2) >= agreeing_run(wanted, at, made, at + 1))
    return {"makes two calls in the opposite order"};
  const size_t if_changed = agreeing_run(wanted, at + 1, made, at + 1);
  const size_t if_dropped = agreeing_run(wanted, at + 1, made, at);
  const size_t if_added = agreeing_run(wanted, at, made, at + 1);
  if (if_changed >= std::max(if_dropped, if_added))
    return {text("makes a call of another {}", term)};
  return if_dropped >= if_added ? dropped : added;
}

std::string listed(const Entries& entries, size_t at) {
  return at < entries.size() ? with_origin(*entries[at].call) : "no more calls";
}

}  // namespace

void CallComparison::add_rank(int rank, std::span<const RecordedCall> wanted_calls,
                              std::span<const RecordedCall> made_calls, bool is_cut_short) {
  const Entries wanted = canonical(wanted_calls);
  const Entries made = canonical(made_calls);
  size_t common = std::min(wanted.size(), made.size());
  // The last batch of a record that is cut short may itself be cut.
  const auto end_of_whole_batches = [&](const Entries& entries) {
    while (common > 0 && entries[common - 1].batched_with_next) --common;
  };
  if (is_cut_short) {
    end_of_whole_batches(wanted);
    end_of_whole_batches(made);
  }
  size_t at = 0;
  while (at < common && same_call(wanted[at], made[at])) ++at;
  calls_compared_ += int64_t(at);
  std::optional<Deviation> edit;
  if (at < common || (!is_cut_short && wanted.size() != made.size()))
    edit = likeliest_edit(wanted, made, at);
  // A lost call also moves batches and waits, so those count only where the calls themselves agree.
  for (size_t i = 0; !edit && i < common; ++i) {
    const bool blocks = made[i].call->blocking;
    const bool is_wait_lost = is_cut_short && !(wanted[i].awaited_before && made[i].awaited_before);
    if (wanted[i].batched_with_next != made[i].batched_with_next && (blocks || !wants_plan_)) {
      edit = Deviation{made[i].batched_with_next
                           ? "batches a call with the next, which should start alone"
                           : "starts a call alone that should be batched with the next"};
    } else if (!wants_plan_ && blocks != wanted[i].call->blocking) {
      edit = Deviation{blocks ? "blocks in a call that should not block"
                              : "makes a call without blocking"};
    } else if (!wants_plan_ && !is_wait_lost &&
               wanted[i].awaited_before != made[i].awaited_before) {
      edit = Deviation{made[i].awaited_before ? "waits for a call at another point"
                                              : "never waits for a call"};
    }
    at = i;
  }
  if (!edit) return;
  differing_.push_back(rank);
  const bool blames_made = at < made.size() && !edit->is_omission;
  const RecordedCall& call = *(blames_made ? made : wanted)[at].call;
  if (earliest_ && earliest_place_ <= std::pair(call.step, at)) return;
  earliest_place_ = {call.step, at};
  Finding finding{FindingKind::sequence};
  finding.headline =
      text("rank {} {}: its call {}, {}", rank, edit->words, at + 1,
           call.step == set_up_step ? "before the first step" : text("in step {}", call.step));
  finding.details = {text("  {}: {}", wanted_name_, listed(wanted, at)),
                     text("  {}: {}", made_name_, listed(made, at))};
  finding.location = locate(call.source);
  finding.tensor = call.tensor();
  if (call.step != set_up_step) finding.step = call.step;
  finding.axis = call.axis.empty() ? call.communicator : call.axis;
  earliest_ = std::move(finding);
}

std::optional<Finding> CallComparison::finding() const {
  std::optional<Finding> finding = earliest_;
  if (!finding) return finding;
  finding->ranks = differing_;
  if (differing_.size() > 1)
    finding->details.push_back(text("The calls of {} differ.", rank_ranges(differing_)));
  return finding;
}

std::optional<Finding> find_stray_call(const MeshProgram& programs, const Run& run, int step) {
  CallLogger logger(programs);
  CallComparison calls("the plan", "the rank", /*wants_plan=*/false);
  for (int rank = 0; rank < programs.mesh.rank_count(); ++rank) {
    if (const auto* issued = run.issued_calls(rank))
      calls.add_rank(rank, logger.planned(rank, step), *issued);
  }
  return calls.finding();
}

}  // namespace shardcheck
