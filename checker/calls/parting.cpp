#include "checker/calls/parting.hpp"

#include <algorithm>
#include <optional>
#include <set>
#include <tuple>

#include "core/base/text.hpp"

namespace shardcheck::traces {
namespace {

// The user's lines that led to the rank's call, innermost first.
std::vector<SourceLine> stack_at(const RankPlace& place) {
  const RecordedCall* call = place.origin.call;
  if (!call || call->source.file.empty()) return {};
  std::vector<SourceLine> stack{{call->source.file, call->source.line}};
  if (call->callers) stack.insert(stack.end(), call->callers->begin(), call->callers->end());
  return stack;
}

bool comes_before(const Branch& branch, const RankPlace& place) {
  return !place.origin.call || branch.calls_before <= place.origin.calls_before;
}

// One of the two ranks, with the arms that it has taken and the other has passed by.
class Party {
 public:
  Party(const RankPlace& own, const RankPlace& other) : place(own), stack(stack_at(own)) {
    std::set<std::pair<SourceLine, int64_t>> of_other;
    for (const Branch& branch : other.record->branches) {
      if (comes_before(branch, other)) of_other.emplace(branch.test, branch.first_line);
    }
    // A rank that waits within a test has not decided it yet.
    for (const SourceLine& frame : stack_at(other)) of_other.erase({frame, 0});
    for (const Branch& arm : own.record->branches) {
      if (arm.first_line > 0 && comes_before(arm, own) && of_other.contains({arm.test, 0}) &&
          !of_other.contains({arm.test, arm.first_line}))
        own_arms.push_back(&arm);
    }
  }

  /// The outermost frame of its call that lies in one of its own arms, and that arm.
  std::optional<std::pair<SourceLine, const Branch*>> frame_in_own_arm() const {
    for (auto frame = stack.rbegin(); frame != stack.rend(); ++frame) {
      for (const Branch* arm : own_arms) {
        if (frame->file == arm->test.file && arm->first_line <= frame->line &&
            frame->line <= arm->last_line)
          return std::pair(*frame, arm);
      }
    }
    return std::nullopt;
  }

  int step() const { return place.origin.call ? place.origin.call->step : place.record->steps - 1; }

  RankPlace place;
  std::vector<SourceLine> stack;
  std::vector<const Branch*> own_arms;
};

// The clue comes straight after the headline, as it says more than the list of calls does.
void add_clue(Finding& finding, std::string words) {
  finding.details.insert(finding.details.begin(), std::move(words));
}

void point_into_arm(Finding& finding, const Party& inside, const Party& outside) {
  const auto [frame, arm] = inside.frame_in_own_arm().value();
  finding.location = locate(frame);
  add_clue(finding,
           text("Rank {} comes to its call in a branch{} that rank {} has never taken.",
                inside.place.rank, frame == inside.stack[0] ? text(" ({})", cited(arm->test)) : "",
                outside.place.rank));
}

// An arm that is over, and may have changed which calls came after it.
struct Detour {
  const Party* party;
  const Party* other;
  const Branch* arm;

  bool leaves_iteration() const { return arm->effect == Branch::Effect::leaves_iteration; }
  bool is_recent() const { return arm->step == party->step(); }
  SourceLine line() const { return {arm->test.file, arm->effect_line}; }
};

std::vector<Detour> detours_of(const Party& party, const Party& other) {
  std::vector<Detour> detours;
  for (const Branch* arm : party.own_arms) {
    const Detour detour{&party, &other, arm};
    // What one rank has done from the start, such as keeping a log, has done no harm for as long.
    const bool is_routine = arm->step < (detour.leaves_iteration() ? 0 : 1) && !detour.is_recent();
    if (arm->effect != Branch::Effect::none && !is_routine) detours.push_back(detour);
  }
  return detours;
}

bool point_at_detour(Finding& finding, const Party& one, const Party& other) {
  std::vector<Detour> detours = detours_of(one, other);
  std::ranges::copy(detours_of(other, one), std::back_inserter(detours));
  if (detours.empty()) return false;
  const Detour& best = *std::ranges::max_element(detours, {}, [](const Detour& detour) {
    return std::tuple(detour.leaves_iteration(), detour.arm->step, detour.arm->calls_before);
  });
  const bool is_likely = best.leaves_iteration() || best.is_recent();
  const bool are_at_one_line = one.stack == other.stack;
  if (are_at_one_line && !is_likely) return false;
  if (is_likely && !are_at_one_line) finding.location = locate(best.line());
  const auto sibling = std::ranges::find_if(detours, [&](const Detour& detour) {
    return detour.party == best.other && detour.arm->test == best.arm->test;
  });
  add_clue(finding, text("{}, rank {} ran {}, {}.",
                         best.arm->step == set_up_step ? "Before the first step"
                                                       : text("In step {}", best.arm->step),
                         best.party->place.rank, cited(best.line()),
                         sibling == detours.end()
                             ? text("which rank {} has never run", best.other->place.rank)
                             : text("where rank {} ran {}", best.other->place.rank,
                                    cited(sibling->line()))));
  return true;
}

// A helper makes both calls, so its callers differ.
void point_at_callers(Finding& finding, const Party& one, const Party& other) {
  const auto [own, others] = std::ranges::mismatch(one.stack, other.stack);
  if (own == one.stack.begin() || own == one.stack.end() || others == other.stack.end()) return;
  finding.location = locate(*own);
  add_clue(finding, text("Rank {} comes there from {}, and rank {} from {}.", one.place.rank,
                         cited(*own), other.place.rank, cited(*others)));
}

}  // namespace

void point_at_parting(Finding& finding, const RankPlace& one, const RankPlace& other) {
  const Party first(one, other);
  const Party second(other, one);
  // The two ends of a transfer rightly run different code.
  const bool should_be_alike =
      !one.origin.call->is_transfer() && !(other.origin.call && other.origin.call->is_transfer());
  const bool is_first_inside = first.frame_in_own_arm().has_value();
  const bool is_second_inside = second.frame_in_own_arm().has_value();
  if (should_be_alike && is_first_inside != is_second_inside) {
    point_into_arm(finding, is_first_inside ? first : second, is_first_inside ? second : first);
  } else if (!should_be_alike || is_first_inside || !point_at_detour(finding, first, second)) {
    point_at_callers(finding, first, second);
  }
}

}  // namespace shardcheck::traces
