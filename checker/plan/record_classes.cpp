#include "checker/plan/record_classes.hpp"

#include <algorithm>
#include <filesystem>

#include "checker/plan/call_hash.hpp"
#include "checker/plan/rank_classes.hpp"

namespace shardcheck {
namespace {

// The axes along which the members differ, so that like groups of other ranks read the same.
std::string label_of(const RecordedCall& call, int rank, const Mesh& mesh) {
  const std::vector<int> pair{rank, call.peer};
  const std::vector<int>& members = call.is_transfer() ? pair : *call.group;
  Axes axes = mesh.long_axes();
  std::erase_if(axes, [&](int axis) {
    return std::ranges::all_of(members, [&](int other) {
      return mesh.coordinate(other, axis) == mesh.coordinate(rank, axis);
    });
  });
  const bool is_whole = call.is_transfer() || int(members.size()) == mesh.group_size(axes);
  return text("{}({}{})", call.terms.info().name, is_whole ? "" : text("{} of ", members.size()),
              mesh.label(axes));
}

// With the root as a position in its group, which is the same in like groups of other ranks.
CallTerms terms_within_group(const RecordedCall& call) {
  CallTerms terms = call.terms.essentials();
  if (terms.root && !call.is_transfer())
    terms.root = int(std::ranges::find(*call.group, *terms.root) - call.group->begin());
  return terms;
}

RankClass class_of_rank(const Record& record, int rank, int step) {
  RankClass own{{rank}};
  CallHash hash;
  for (const RecordedCall& call : record.ranks.at(rank).calls) {
    const int members = call.is_transfer() ? 2 : int(call.group->size());
    if (call.step != step || members == 1) continue;
    hash.add_terms(call.terms);
    for (const int member : call.matched_ranks(rank)) hash.add_number(member);
    const auto bytes = double(call.terms.bytes());
    own.bytes_sent += call.terms.info().bytes_sent(bytes, members);
    // A line's number changes with every edit above it, so only the file is named.
    const std::string serves = call.serves.empty()
                                   ? std::filesystem::path(call.source.file).filename().string()
                                   : call.serves;
    add_call(own, {.phase = call.phase,
                   .op = label_of(call, rank, record.mesh),
                   .serves = serves,
                   .cause = "",
                   .bytes = bytes,
                   .terms = shown_terms(terms_within_group(call))});
  }
  own.terms_hash = hash.on_rank(rank);
  return own;
}

}  // namespace

std::vector<RankClass> classes_of_record(const Record& record) {
  // A job may end just after a step begins, with no call or only a last barrier in it.
  int last = 0;
  for (const auto& [rank, own] : record.ranks) {
    for (const RecordedCall& call : own.calls)
      last = call.terms.kind == Collective::barrier ? last : std::max(last, call.step);
  }
  std::vector<RankClass> classes;
  for (const auto& entry : record.ranks) {
    RankClass own = class_of_rank(record, entry.first, last);
    const auto like = std::ranges::find_if(classes, [&](const RankClass& other) {
      return other.order == own.order &&
             std::ranges::equal(other.calls, own.calls, {}, &CallTotal::bytes, &CallTotal::bytes);
    });
    if (like == classes.end()) {
      classes.push_back(std::move(own));
      continue;
    }
    like->ranks.push_back(entry.first);
    like->terms_hash += own.terms_hash;
    for (size_t i = 0; i < own.calls.size(); ++i) like->calls[i].terms.merge(own.calls[i].terms);
  }
  return classes;
}

}  // namespace shardcheck
