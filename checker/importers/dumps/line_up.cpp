#include "checker/importers/dumps/line_up.hpp"

#include <algorithm>
#include <map>

#include "checker/importers/common/buffering.hpp"
#include "core/base/text.hpp"

namespace shardcheck::traces {
namespace {

// A connection's buffer has this many slots (NCCL_STEPS), and a send takes at least one.
constexpr int64_t most_sends_ahead = 8;

std::pair<int64_t, int64_t> count_with(const DumpedChannel& channel, Sequel sequel) {
  return {std::ranges::count(channel.sends, sequel, &DumpedCall::sequel),
          std::ranges::count(channel.receives, sequel, &DumpedCall::sequel)};
}

int64_t finished_count(const TracedMember& member) {
  return std::ranges::find_if(member.calls, is_unfinished, &TracedCall::state) -
         member.calls.begin();
}

void number_from(TracedMember& member, int64_t first) {
  for (TracedCall& call : member.calls) call.sequence = first++;
}

// Whether `a`'s calls agree with `b`'s, where its call at `i` matches that at `i + shift`. Those of
// `a` from `end` on are left out.
bool agree_at(const TracedMember& a, const TracedMember& b, int64_t shift, int64_t end,
              const Numbering<CallTerms>& terms) {
  end = std::min(end, std::ssize(b.calls) - shift);
  for (int64_t i = std::max<int64_t>(-shift, 0); i < end; ++i) {
    if (first_difference(terms[a.calls[i].terms], terms[b.calls[i + shift].terms])) return false;
  }
  return true;
}

void keep_unfinished(TracedGroup& group) {
  for (TracedMember& member : group.members) {
    member.calls.erase(member.calls.begin(), member.calls.begin() + finished_count(member));
    number_from(member, 1);
  }
}

void doubt_line_up(Trace& trace, const TracedGroup& group) {
  trace.doubts.push_back(text("the finished {} {} differ, or cannot be lined up",
                              group.is_channel ? "transfers" : "calls of", group.name));
}

const TracedCall* first_unfinished(const TracedMember& member) {
  const int64_t index = finished_count(member);
  return index == std::ssize(member.calls) ? nullptr : &member.calls[index];
}

// A transfer may be unfinished at one end alone, if something else holds that end up.
class Holdups {
 public:
  explicit Holdups(const Trace& trace) {
    for (const TracedGroup& group : trace.groups) {
      for (const TracedMember& member : group.members) {
        const TracedCall* call = first_unfinished(member);
        if (!call) continue;
        int& first = first_position_.try_emplace(member.rank, call->position).first->second;
        first = std::min(first, call->position);
      }
    }
    for (const TracedGroup& group : trace.groups) {
      if (!group.is_channel) continue;
      for (const TracedMember& member : group.members) {
        const TracedMember& other = group.members[&member == &group.members.back() ? 0 : 1];
        const TracedCall* call = first_unfinished(member);
        if (call && (&other == &member || !is_ready(other)))
          unanswered_.emplace(std::pair(member.rank, call->position), &member);
      }
    }
  }

  // Whether it has an unfinished call, and its rank no earlier one.
  bool is_ready(const TracedMember& member) const {
    const TracedCall* call = first_unfinished(member);
    return call && call->position == first_position_.at(member.rank);
  }

  // How many of its unfinished calls may be done, in a batch that waits for another channel.
  int64_t done_within_batch(const TracedMember& member) const {
    if (!is_ready(member)) return 0;
    const int position = first_position_.at(member.rank);
    const auto [first, last] = unanswered_.equal_range({member.rank, position});
    if (std::all_of(first, last, [&](const auto& entry) { return entry.second == &member; }))
      return 0;
    return std::ranges::count(member.calls, position, &TracedCall::position);
  }

 private:
  std::map<int, int> first_position_;  // Of each rank's unfinished calls.
  std::multimap<std::pair<int, int>, const TracedMember*> unanswered_;  // By rank and position.
};

// By how many finished calls the sender may be ahead of its receiver, the likeliest first.
std::vector<int64_t> possible_leads(const TracedMember& sender, const TracedMember& receiver,
                                    const Holdups& holdups, const Numbering<CallTerms>& terms) {
  const int64_t sent = finished_count(sender);
  const int64_t taken = holdups.done_within_batch(receiver);
  // A receive that could run would have taken what is buffered.
  const int64_t buffered = taken == 0 && holdups.is_ready(receiver) ? 0 : most_sends_ahead;
  std::vector<int64_t> leads{0};
  for (int64_t lead = 1; lead <= std::min(sent, taken + buffered); ++lead) {
    if (lead > taken && !may_end_early(terms[sender.calls[sent - lead + taken].terms])) break;
    leads.push_back(lead);
  }
  const int64_t given = std::min(holdups.done_within_batch(sender), finished_count(receiver));
  for (int64_t lag = 1; lag <= given; ++lag) leads.push_back(-lag);
  return leads;
}

void line_up_channel(TracedGroup& channel, const Holdups& holdups, Trace& trace) {
  if (channel.members.size() < 2) return keep_unfinished(channel);
  TracedMember& sender = channel.members[0];
  TracedMember& receiver = channel.members[1];
  const int64_t sends = std::ssize(sender.calls);
  const int64_t level = finished_count(receiver) - finished_count(sender);
  for (const int64_t lead : possible_leads(sender, receiver, holdups, trace.terms)) {
    const int64_t shift = level + lead;
    // With nothing to compare, any lead would fit.
    const bool overlaps =
        std::max<int64_t>(-shift, 0) < std::min(sends, std::ssize(receiver.calls) - shift);
    if ((lead != 0 && !overlaps) || !agree_at(sender, receiver, shift, sends, trace.terms))
      continue;
    number_from(sender, 1 + std::max<int64_t>(shift, 0));
    number_from(receiver, 1 + std::max<int64_t>(-shift, 0));
    return;
  }
  if (!agree_at(sender, receiver, level, finished_count(sender), trace.terms))
    doubt_line_up(trace, channel);
  keep_unfinished(channel);
}

}  // namespace

bool shows_omitted_batches(const DumpedChannel& channel) {
  const auto [sure_sends, sure_receives] = count_with(channel, Sequel::omitted_closing_entry);
  const auto [passed_sends, passed_receives] = count_with(channel, Sequel::gap);
  const auto [last_sends, last_receives] = count_with(channel, Sequel::nothing);
  // A lone transfer leaves the dump when it completes, so one that later entries have overtaken is
  // rare. It is a batch's if there is another such, or if the other end has made its half.
  return sure_sends + sure_receives > 0 || passed_sends + passed_receives > 1 ||
         (passed_sends > 0 && last_receives > 0) || (passed_receives > 0 && last_sends > 0);
}

void finish_omitted_batches(DumpedChannel& channel, bool is_usual) {
  const auto [last_sends, last_receives] = count_with(channel, Sequel::nothing);
  if (!shows_omitted_batches(channel) && !(is_usual && last_sends > 0 && last_receives > 0)) return;
  for (std::vector<DumpedCall>* calls : {&channel.sends, &channel.receives}) {
    for (DumpedCall& call : *calls) {
      if (call.sequel != Sequel::next_entry && call.sequel != Sequel::closing_entry)
        call.call.state = CallState::finished;
    }
  }
}

void line_up_channels(Trace& trace) {
  const Holdups holdups(trace);
  for (TracedGroup& group : trace.groups) {
    if (group.is_channel && std::ranges::any_of(group.members, &TracedMember::begins_late))
      line_up_channel(group, holdups, trace);
  }
}

void line_up_collectives(TracedGroup& group, Trace& trace) {
  const TracedMember& longest = *std::ranges::max_element(group.members, {}, finished_count);
  const int64_t finished = finished_count(longest);
  const bool agree = std::ranges::all_of(group.members, [&](const TracedMember& member) {
    return agree_at(longest, member, finished_count(member) - finished, finished, trace.terms);
  });
  if (agree) {
    for (TracedMember& member : group.members)
      number_from(member, 1 + finished - finished_count(member));
    trace.notes.push_back(
        text("a guess: the ranks number the calls of {} differently, so their "
             "last finished ones are taken to match",
             group.name));
    return;
  }
  doubt_line_up(trace, group);
  // Some member is ahead, so the unfinished calls need not match either.
  keep_unfinished(group);
  for (TracedMember& member : group.members) {
    for (TracedCall& call : member.calls) call.terms = 0;
  }
}

}  // namespace shardcheck::traces
