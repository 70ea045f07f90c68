#include "checker/calls/wording.hpp"

#include <algorithm>
#include <filesystem>
#include <map>

#include "core/base/outputs.hpp"
#include "core/base/text.hpp"

namespace shardcheck::traces {
namespace {

constexpr int64_t last_line = 1 << 20;

bool is_small_text_file(const std::string& path) {
  std::error_code failure;
  return std::filesystem::file_size(path, failure) < (uintmax_t{16} << 20) &&
         start_of_file(path, 2) != "\x1f\x8b";
}

}  // namespace

Finding Wording::finding_about(const MemberCall& call, FindingKind kind) const {
  Finding finding{.kind = kind, .axis = call.group->axis};
  const SourceLine& source = trace_.lines[call.call->line];
  // The text of a log must be there to be quoted; a rank's code may be on another machine.
  if (source.line <= last_line &&
      (trace_.source != TraceSource::log || is_small_text_file(source.file)))
    finding.location = locate(source);
  if (!source.library.empty()) finding.details.push_back(library_sentence(source));
  return finding;
}

std::string Wording::describe(const MemberCall& call) const {
  // Each rank's call is on a line of its own in a log, which would keep them from merging.
  return trace_.source == TraceSource::log ? to_string(terms(call)) : with_line(trace_, *call.call);
}

std::string Wording::disagreement(const MemberCall& call, CallTerm term) const {
  return text("the ranks disagree in {} at {}", term, call_name(call));
}

std::string Wording::never_made(const MemberCall& call, const std::vector<int>& ranks) const {
  const std::optional<CallKind>& kind = terms(call).kind;
  return text("{} the {} that others wait in", ranks_that(ranks, "never makes", "never make"),
              terms(call).is_transfer() ? "other half of a transfer"
              : kind                    ? to_string(*kind)
                                        : "call");
}

RankWords Wording::waits(const WaitGraph& graph, const BlockedCall& first) const {
  RankWords words;
  const auto add = [&](const BlockedCall& blocked) {
    const MemberCall& example = blocked.example;
    const std::string tail =
        call_name(example) +
        (blocked.awaited.empty() ? "" : ", for " + rank_ranges(blocked.awaited));
    for (const TracedMember& member : example.group->members) {
      const TracedCall* own = member.find(example.call->sequence);
      if (!own || !contains(blocked.waiters, member.rank)) continue;
      const TracedCall& shown = trace_.source == TraceSource::log ? *example.call : *own;
      words.emplace_back(member.rank, text("{}, {}", with_line(trace_, shown), tail));
    }
  };
  add(first);
  for (const BlockedCall& blocked : graph.blocked_calls) {
    if (&blocked != &first) add(blocked);
  }
  return words;
}

std::shared_ptr<const Evidence> Wording::drawing(std::span<const MemberCall> /*chain*/,
                                                 const std::vector<int>& /*idle*/) const {
  return nullptr;
}

Fault Wording::cause_of_lack(const MemberCall& /*call*/, Fault fault) const { return fault; }

void Wording::add_cause(Finding& /*finding*/, const MemberCall& /*one*/,
                        const MemberCall& /*other*/) const {}

std::string Wording::unlisted(size_t lines) const { return text("and {} more", lines); }

void Wording::add_rank_lines(Finding& finding, const RankWords& words, std::string_view singular,
                             std::string_view plural) const {
  std::map<std::string_view, std::vector<int>> ranks_of;
  std::vector<std::string_view> in_order;
  for (const auto& [rank, own] : words) {
    std::vector<int>& ranks = ranks_of[own];
    if (ranks.empty()) in_order.emplace_back(own);
    insert_sorted(ranks, rank);
  }
  for (size_t i = 0; i < std::min(in_order.size(), most_listed()); ++i) {
    finding.details.push_back(
        text("  {} {}", ranks_that(ranks_of[in_order[i]], singular, plural), in_order[i]));
  }
  if (in_order.size() > most_listed())
    finding.details.push_back("  " + unlisted(in_order.size() - most_listed()));
}

std::string with_line(const Trace& trace, const TracedCall& call) {
  const SourceLine& source = trace.lines[call.line];
  return to_string(trace.terms[call.terms]) +
         (source.file.empty() ? "" : text(" ({}:{})", source.file, source.line));
}

std::string ranks_that(const std::vector<int>& ranks, std::string_view singular,
                       std::string_view plural) {
  return text("{} {}", rank_ranges(ranks), ranks.size() == 1 ? singular : plural);
}

std::string call_name(const TracedGroup& group, int64_t sequence) {
  if (group.role == GroupRole::connection) return "the first use of " + group.name;
  if (group.role == GroupRole::creation) return text("the job's new_group number {}", sequence);
  if (group.is_channel) return "a transfer " + group.name;
  if (group.is_numbered_by_launch)
    return text("opCount {:x} of {}", sequence / calls_per_launch, group.name);
  if (sequence == 0) return "a call of " + group.name;
  return text("call {} of {}", sequence, group.name);
}

std::string call_name(const MemberCall& call) {
  return call_name(*call.group, call.call->sequence);
}

}  // namespace shardcheck::traces
