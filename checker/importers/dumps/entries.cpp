#include "checker/importers/dumps/entries.hpp"

#include <algorithm>
#include <numeric>

namespace shardcheck::traces {
namespace {

std::optional<ElementType> dumped_type(std::string_view name) {
  static const std::map<std::string_view, std::string_view> names{
      {"Float", "float32"}, {"Double", "float64"}, {"Half", "float16"}, {"Long", "int64"},
      {"Int", "int32"},     {"Short", "int16"},    {"Char", "int8"},    {"Byte", "uint8"}};
  if (name.empty()) return std::nullopt;
  const auto found = names.find(name);
  return type_named(found == names.end() ? name : found->second);
}

CallState state_of(const DumpEntry& entry) {
  if (entry.state == "completed") return CallState::finished;
  if (entry.retired) return entry.name.starts_with("gloo") ? CallState::made : CallState::timed_out;
  return entry.state == "started" ? CallState::started : CallState::queued;
}

std::optional<int64_t> total_count(const EntryTensors& tensors) {
  if (tensors.counts.empty()) return std::nullopt;
  return std::accumulate(tensors.counts.begin(), tensors.counts.end(), int64_t{0}, capped_sum);
}

CallTerms terms_of_entry(const DumpEntry& entry, std::string_view name) {
  const EntryTensors& typed = entry.inputs.first_dtype.empty() ? entry.outputs : entry.inputs;
  CallTerms terms{.kind = pytorch_kind(name.substr(0, name.find(' '))),
                  .dtype = dumped_type(typed.first_dtype),
                  .buffers = {total_count(entry.inputs), total_count(entry.outputs)}};
  terms.counts_may_differ = terms.info().has_own_counts;
  if (terms.is_transfer())
    terms.buffers = {.input = std::max(terms.buffers.input, terms.buffers.output)};
  // An all-to-all of lists has a tensor for each member.
  if (terms.kind == Collective::all_to_all && entry.inputs.counts.size() > 1) {
    terms.sent = entry.inputs.counts;
    terms.received = entry.outputs.counts;
  }
  return terms;
}

}  // namespace

void CallCollector::add(const DumpEntry& entry) {
  const size_t colon = entry.name.find(':');
  if (colon != std::string_view::npos) dump_.library = library_named(entry.name.substr(0, colon));
  const std::string_view name = entry.name.substr(colon + 1);
  const CallTerms terms = terms_of_entry(entry, name);
  const bool follows_gap = position_ > 0 && entry.record_id - 1 > last_record_id_;
  last_record_id_ = entry.record_id;
  if (position_ == 0) dump_.has_wrapped = entry.record_id > 0;
  dump_.omits_completed = dump_.omits_completed || follows_gap;
  has_completed_entry_ = has_completed_entry_ || entry.state == "completed";

  const std::tuple numbers(entry.group, entry.sequence, entry.transfer_sequence);
  const bool is_closing = is_coalesced(terms);
  const bool continues = batch_.entries > 0 && numbers == batch_.numbers &&
                         (is_closing || terms.is_transfer() == batch_.is_transfers);
  if (!continues) {
    end_batch(follows_gap ? Sequel::gap : Sequel::next_entry);
    count_numbers(entry, terms.is_transfer(), follows_gap);
    batch_.numbers = numbers;
    batch_.is_transfers = terms.is_transfer();
  }
  DumpedCall call{{.sequence = entry.sequence - group_numbers_[entry.group].spent_on_transfers,
                   .moment = entry.created,
                   .position = position_++,
                   .line = entry.line,
                   .state = state_of(entry)},
                  entry.group};
  if (!batch_.is_transfers) return add_collective(entry, terms, call);
  if (is_closing) {
    for (size_t i = batch_.first_call; i < dump_.calls.size(); ++i) {
      dump_.calls[i].call.state = call.call.state;
      dump_.calls[i].call.position = call.call.position;
    }
    return end_batch(Sequel::closing_entry);
  }
  if (const std::vector<int> ends = ranks_in(name); ends.size() == 2) call.peer_index = ends[1];
  call.call.terms = dump_.terms.number(terms);
  dump_.calls.push_back(call);
  batch_.is_surely_batch = ++batch_.entries > 1;
}

// PyTorch 2.4 counts a batch of transfers as a collective, though only some members make it.
void CallCollector::count_numbers(const DumpEntry& entry, bool is_transfer, bool follows_gap) {
  GroupNumbers& numbers = group_numbers_[entry.group];
  const bool is_first = numbers.last == not_known;
  const bool may_have_missed_some =
      follows_gap || dump_.omits_completed || (is_first && dump_.has_wrapped);
  const bool takes_number =
      may_have_missed_some
          ? entry.transfer_sequence == 0 && entry.sequence > numbers.last && entry.sequence > 0
          : entry.sequence - 1 == (is_first ? 0 : numbers.last);
  if (is_transfer && takes_number) {
    ++numbers.spent_on_transfers;
    dump_.groups[entry.group].counts_transfers = true;
  }
  numbers.last = entry.sequence;
  numbers.last_transfer = entry.transfer_sequence;
  numbers.status = entry.status;
}

void CallCollector::add_collective(const DumpEntry& entry, const CallTerms& terms,
                                   const DumpedCall& call) {
  if (batch_.entries++ == 0) {
    batch_.whole = terms;
    dump_.calls.push_back(call);
  } else {
    batch_.whole.add_to_bucket(terms);
    dump_.calls.back().call.state = call.call.state;
  }
  batch_.is_closed = is_coalesced(terms);
  // The pieces of an uneven all-gather or reduce-scatter have names of their own.
  batch_.is_surely_batch = batch_.entries > 1 || entry.name.ends_with("_oop");
  if (dump_.calls.size() == 1) {
    may_begin_within_batch_ =
        batch_.is_surely_batch || entry.name.find("coalesced") != std::string_view::npos;
  }
  if (terms.counts_may_differ) return;
  const EntryTensors& inputs = entry.inputs;
  for (size_t i = 0; i < inputs.counts.size(); ++i) {
    const bool has_own_type = i > 0 && i <= inputs.later_dtypes.size();
    if (inputs.counts[i] == 0) continue;
    batch_.parts.push_back({terms.kind,
                            has_own_type ? dumped_type(inputs.later_dtypes[i - 1]) : terms.dtype,
                            inputs.counts[i]});
  }
}

void CallCollector::end_batch(Sequel sequel) {
  if (batch_.is_closed) sequel = Sequel::closing_entry;
  const bool may_lack_closing = sequel == Sequel::gap || sequel == Sequel::nothing;
  if (may_lack_closing && batch_.is_surely_batch && (dump_.has_wrapped || sequel == Sequel::gap))
    sequel = Sequel::omitted_closing_entry;
  for (size_t i = batch_.first_call; i < dump_.calls.size(); ++i) {
    DumpedCall& call = dump_.calls[i];
    if (call.call.state == CallState::queued) call.sequel = sequel;
    if (batch_.is_transfers) continue;
    const bool is_only_closing = is_coalesced(batch_.whole) && i == 0 && dump_.has_wrapped;
    if (!is_only_closing)
      call.call.terms = dump_.coalesced.number(dump_.terms, batch_.whole, batch_.parts);
  }
  transfer_sequences_.resize(dump_.calls.size(), std::get<2>(batch_.numbers));
  batch_ = {.first_call = dump_.calls.size()};
}

// The group's status tells whether a transfer has completed, if its numbers are surely transfers'.
Sequel CallCollector::by_status(const DumpedCall& transfer, int64_t number) const {
  const GroupNumbers& group = group_numbers_.at(transfer.group);
  const auto [enqueued, completed] = group.status;
  if (number == 0 || enqueued < group.last_transfer || completed == group.last)
    return transfer.sequel;
  if (completed == enqueued) return Sequel::omitted_closing_entry;
  return enqueued == group.last_transfer && number > completed ? Sequel::next_entry
                                                               : transfer.sequel;
}

void CallCollector::finish() {
  end_batch(Sequel::nothing);
  const bool may_omit = !has_completed_entry_ && dump_.library != KnownLibrary::gloo;
  dump_.omits_completed = dump_.omits_completed && may_omit;
  // The first entries of a wrapped buffer may be only the end of a batch.
  if (dump_.has_wrapped && !may_omit && may_begin_within_batch_) dump_.calls[0].call.terms = 0;
  for (size_t i = 0; i < dump_.calls.size(); ++i) {
    DumpedCall& call = dump_.calls[i];
    if (!may_omit) call.sequel = Sequel::next_entry;
    const bool is_in_doubt = call.sequel == Sequel::gap || call.sequel == Sequel::nothing;
    if (is_in_doubt && dump_.terms[call.call.terms].is_transfer())
      call.sequel = by_status(call, transfer_sequences_[i]);
    if (call.sequel == Sequel::omitted_closing_entry) dump_.omits_completed = true;
  }
  // Such collectives are over, and are not all of those that are.
  std::erase_if(dump_.calls, [&](const DumpedCall& call) {
    return call.sequel == Sequel::omitted_closing_entry &&
           !dump_.terms[call.call.terms].is_transfer();
  });
  dump_.has_wrapped = dump_.has_wrapped || dump_.omits_completed;
}

}  // namespace shardcheck::traces
