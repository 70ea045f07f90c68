#include "checker/postmortem/story.hpp"

#include <algorithm>
#include <limits>

#include "core/base/text.hpp"

namespace shardcheck::traces {
namespace {

// "NCCL error: unhandled system error" says what has happened only in the lines that follow.
void unwrap_nccl_errors(std::vector<Incident>& incidents) {
  constexpr int64_t longest_message = 10;
  std::vector<Incident> kept;
  for (auto one = incidents.begin(); one != incidents.end(); ++one) {
    const auto is_near = [&](const Incident& later) {
      return later.quote.moment - one->quote.moment < longest_message;
    };
    auto later = one + 1;
    const bool wraps = one->symptom == Symptom::exception && has(one->quote.words, "NCCL error");
    while (wraps && later != incidents.end() && is_near(*later) &&
           !(later->who == one->who && later->is_sure && later->symptom != Symptom::exception))
      ++later;
    if (wraps && later != incidents.end() && is_near(*later)) {
      later->code = one->code;
    } else {
      kept.push_back(std::move(*one));
    }
  }
  incidents = std::move(kept);
}

}  // namespace

Story::Story(const Log& log)
    : account(log.account), roster(log), incidents(account.incidents()), stacks(account.stacks) {
  std::ranges::stable_sort(incidents, {}, [](const Incident& one) { return one.quote.moment; });
  for (Stack& stack : stacks) {
    stack.who = roster.resolved(stack.who);
    if (stack.code) code_of_rank_.insert_or_assign(stack.who.rank, stack.code);
  }
  for (Incident& incident : incidents) {
    incident.who = roster.resolved(incident.who);
    // Before PyTorch 2.2, the number in the group is all that a line has.
    if (incident.who.rank == not_known && account.ranks_heard.empty() &&
        (is_wait(incident.symptom) || incident.symptom == Symptom::lost_peer))
      incident.who.rank = incident.group_rank;
  }
  unwrap_nccl_errors(incidents);
  int64_t next_failure = std::numeric_limits<int64_t>::max();
  for (auto one = incidents.rbegin(); one != incidents.rend(); ++one) {
    const Quote& quote = one->quote;
    const int64_t lines_after = account.files[quote.file].last_moment - quote.moment;
    const bool has_calls_after = quote.moment < log.last_call_moment;
    if (one->symptom == Symptom::exception && one->who.rank == not_known) {
      // It may be a helper's, or only quoted.
      const bool goes_on = has_calls_after || lines_after > lines_of_going_on;
      if (goes_on && next_failure - quote.moment > lines_of_going_on) one->is_sure = false;
    } else if (one->code && is_own_failure(one->symptom) && one->symptom != Symptom::exception) {
      // A log that ends with a GPU's error has not gone on from it.
      constexpr int64_t last_lines = 30;
      one->is_sure = one->is_sure || (lines_after < last_lines && !has_calls_after);
    }
    if (one->is_sure) next_failure = quote.moment;
    if (one->is_sure && one->code) code_of_rank_.insert_or_assign(one->who.rank, one->code);
  }
}

const Incident* Story::first(Sort is_of_sort) const {
  const Incident* found = nullptr;
  for (const Incident& one : incidents) {
    if (one.is_sure && is_of_sort(one.symptom) && (!found || precedes(one.quote, found->quote)))
      found = &one;
  }
  return found;
}

std::vector<int> Story::ranks_with(Sort is_of_sort) const {
  std::set<int> ranks;
  for (const Incident& one : incidents) {
    if (one.is_sure && is_of_sort(one.symptom) && one.who.rank != not_known)
      ranks.insert(int(one.who.rank));
  }
  return {ranks.begin(), ranks.end()};
}

std::string Story::quoted(const Quote& quote) const {
  return text("  {}: {}", account.cited(quote), quote.words);
}

CodeLine Story::code_of(int rank) const {
  const auto found = code_of_rank_.find(rank);
  return found == code_of_rank_.end() ? CodeLine{} : found->second;
}

std::string name_of(const Speaker& who) {
  const std::string name = who.rank != not_known         ? text("rank {}", who.rank)
                           : who.local_rank != not_known ? text("local rank {}", who.local_rank)
                           : who.pid != not_known        ? text("process {}", who.pid)
                           : who.task != not_known       ? text("task {}", who.task)
                                                         : "a process";
  return who.host.empty() ? name : name + " on " + who.host;
}

std::string host_list(const std::vector<std::string>& hosts) {
  constexpr ptrdiff_t most = 4;
  if (std::ssize(hosts) <= most) return join(hosts, ", ");
  return text("{} and {} more", join({hosts.begin(), hosts.begin() + most}, ", "),
              std::ssize(hosts) - most);
}

std::string on_hosts(const std::vector<std::string>& hosts) {
  return hosts.empty() ? "" : " on " + host_list(hosts);
}

Location location_of(const CodeLine& code) {
  constexpr int64_t last_line = 1 << 20;
  if (code.place.line < 1 || code.place.line > last_line) return {};
  if (code.code.empty()) return locate(code.place);
  const auto offset = size_t(code.place.line - 1);
  return {std::make_shared<const SourceFile>(
              SourceFile{code.place.file, std::string(offset, '\n') + valid_utf8(code.code)}),
          offset};
}

}  // namespace shardcheck::traces
