#include "checker/importers/logs/call_window.hpp"

#include "core/base/hash.hpp"
#include "core/base/text.hpp"

namespace shardcheck::traces {
namespace {

// A handle's collectives are one sequence, and so are its sends to each peer, and its receives.
int sequence_of(const LoggedCall& call, const Log& log) {
  if (call.peer < 0) return -1;
  return 2 * call.peer + (log.terms[call.terms].kind == Collective::send ? 0 : 1);
}

// A send and its receive have one checksum.
uint64_t with_call(uint64_t checksum, const LoggedCall& call, const Log& log) {
  if (call.peer < 0) return mix_hash(checksum + 1, uint64_t(call.terms));
  const CallTerms& terms = log.terms[call.terms];
  return mix_hash(mix_hash(checksum + 1, uint64_t(terms.buffers.input.value_or(0))),
                  std::hash<std::string>()(to_string(terms.dtype.value())));
}

}  // namespace

size_t forget_older_calls(Log& log, size_t kept) {
  std::vector<std::map<int, size_t>> lengths(log.handles.size());
  size_t sequences = 0;
  for (size_t i = 0; i < log.handles.size(); ++i) {
    for (const LoggedCall& call : log.handles[i].calls) ++lengths[i][sequence_of(call, log)];
    sequences += lengths[i].size();
  }
  const size_t each = std::max<size_t>(kept / std::max<size_t>(sequences, 1), 2);
  size_t held = 0;
  for (size_t i = 0; i < log.handles.size(); ++i) {
    Handle& handle = log.handles[i];
    if (!handle.calls.empty()) handle.first_op_count = handle.op_count_at_start();
    size_t latest = 0;
    for (const LoggedCall& call : handle.calls) {
      const int sequence = sequence_of(call, log);
      if (lengths[i][sequence]-- <= each) {
        handle.calls[latest++] = call;
        continue;
      }
      ForgottenCalls& forgotten = handle.forgotten[sequence];
      forgotten = {forgotten.count + 1, with_call(forgotten.checksum, call, log)};
      log.has_forgotten_calls = true;
    }
    handle.calls.resize(latest);
    if (handle.calls.capacity() > 4 * latest) handle.calls.shrink_to_fit();
    held += handle.calls.size();
  }
  return held;
}

ForgottenCalls forgotten_before(const MemberCalls& member, const Log& log) {
  if (member.calls.empty()) return {};
  const auto found = member.handle->forgotten.find(sequence_of(*member.calls[0], log));
  return found == member.handle->forgotten.end() ? ForgottenCalls{} : found->second;
}

std::vector<std::optional<uint64_t>> checksums_of_first(int64_t count,
                                                        std::span<const MemberCalls> members,
                                                        const Log& log) {
  std::vector<std::optional<uint64_t>> checksums;
  for (const MemberCalls& member : members) {
    auto [counted, checksum] = forgotten_before(member, log);
    for (size_t i = 0; counted < count && i < member.calls.size(); ++i, ++counted)
      checksum = with_call(checksum, *member.calls[i], log);
    checksums.push_back(counted == count ? std::optional(checksum) : std::nullopt);
  }
  return checksums;
}

}  // namespace shardcheck::traces
