#include "checker/calls/record_wording.hpp"

#include <array>

#include "checker/calls/hang.hpp"
#include "checker/calls/parting.hpp"
#include "core/base/text.hpp"

namespace shardcheck::traces {
namespace {

struct LiftedRule {
  RecordRules remaining;
  const char* rule;
  std::optional<Fault> fault = {};
};

// Each row lifts one more.
const std::array lifted_rules{
    LiftedRule{
        {.first_use_blocks = false},
        "where a communicator's first use blocks, even in a non-blocking call, until all its "
        "members have come. A lone transfer's communicator has the two peers, and a batch's "
        "the whole group",
        Fault::first_use},
    LiftedRule{{.first_use_blocks = false, .orders_collectives = false},
               "which needs the collectives of all groups to fit one order, even non-blocking ones",
               Fault::crossed_groups},
    LiftedRule{
        {.first_use_blocks = false, .orders_collectives = false, .separates_lone_transfers = false},
        "where a lone transfer and a batched one use different communicators, and never meet",
        Fault::lone_meets_batched},
    LiftedRule{gloo_rules,
               "which runs a communicator's calls one after another, even non-blocking ones"}};

bool hangs_under(const RecordRules& rules, const Record& record) {
  return find_hang(Wording(play_record(record, rules).trace)).finding.has_value();
}

}  // namespace

std::string RecordWording::disagreement(const MemberCall& call, CallTerm term) const {
  if (call.group->role != GroupRole::creation) return Wording::disagreement(call, term);
  return "the ranks make different groups at " + call_name(call);
}

std::string RecordWording::never_made(const MemberCall& call, const std::vector<int>& ranks) const {
  const TracedGroup& group = *call.group;
  if (group.role == GroupRole::creation) {
    return text("{} the {}", ranks_that(ranks, "never makes", "never make"),
                terms(call).kind.value());
  }
  if (group.role == GroupRole::connection && !group.is_channel && terms(call).is_transfer())
    return text("{} to {}", ranks_that(ranks, "never comes", "never come"), call_name(call));
  return Wording::never_made(call, ranks);
}

void RecordWording::add_cause(Finding& finding, const MemberCall& one,
                              const MemberCall& other) const {
  const auto place_of = [&](const MemberCall& call) {
    return RankPlace{call.rank, &record_.ranks.at(call.rank),
                     call.call ? origins_.at(call.rank)[call.call->position] : CallOrigin{}};
  };
  const auto is_creation = [&](const MemberCall& call) {
    return call.call && terms(call).info().kind == Collective::other;
  };
  if (is_creation(one) || is_creation(other)) {
    finding.details.emplace_back(
        "PyTorch tells groups apart by counting them, so every rank must make every group.");
    finding.fix = advice(Fault::uneven_creation);
    return;
  }
  if (one.rank == other.rank) {
    if (finding.kind != FindingKind::hang) return;
    finding.headline =
        text("rank {} {} itself, and the other half is not in the same batch", one.rank,
             terms(one).kind == Collective::send ? "sends to" : "receives from");
    finding.fix = advice(Fault::transfer_to_self);
    return;
  }
  if (finding.kind == FindingKind::hang && add_rule_of_nccl(finding)) return;
  point_at_parting(finding, place_of(one), place_of(other));
}

bool RecordWording::add_rule_of_nccl(Finding& finding) const {
  if (hangs_under(gloo_rules, record_)) return false;
  for (const LiftedRule& lifted : lifted_rules) {
    if (hangs_under(lifted.remaining, record_)) continue;
    finding.details.push_back(text("This hangs under NCCL, {}. gloo lets it pass.", lifted.rule));
    if (lifted.fault) finding.fix = advice(*lifted.fault);
    break;
  }
  return true;
}

}  // namespace shardcheck::traces
