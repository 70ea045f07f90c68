#include "checker/postmortem/network.hpp"

#include <algorithm>

#include "checker/calls/wording.hpp"

namespace shardcheck::traces {
namespace {

// torchrun lists every rank that fails or that it ends, so one that it leaves out has succeeded.
std::vector<int> ranks_that_left(const Story& story) {
  std::set<int64_t> accounted;
  for (const Incident& one : story.incidents) {
    if (one.is_sure) accounted.insert(one.who.rank);
  }
  std::vector<int> left;
  for (const Launched& one : story.account.launched) {
    for (int rank = one.first; one.lists_all && rank < one.first + one.count; ++rank) {
      if (accounted.insert(rank).second) left.push_back(rank);
    }
  }
  std::ranges::sort(left);
  return left;
}

Finding early_exit(const Story& story, const Incident& loss, const std::vector<int>& ranks) {
  const std::vector<std::string> hosts = story.roster.hosts_of(ranks);
  return {.kind = FindingKind::crash,
          .headline = (ranks.empty() ? "a process" : rank_ranges(ranks) + on_hosts(hosts)) +
                      " ended with no error, while others still needed it",
          .ranks = ranks,
          .details = {story.quoted(loss.quote)},
          .fix =
              "Make every rank take equally many steps, whatever its data, and end with a "
              "barrier. If it did not end by itself, trace its launcher's output too.",
          .cause = "early-exit",
          .hosts = hosts,
          .remedy = ranks.empty() ? Remedy::investigate : Remedy::change_code};
}

}  // namespace

std::optional<Finding> find_lost_connections(const Story& story) {
  const Incident* first = story.first(is_networks);
  if (!first) return std::nullopt;
  // A rank that fails on a bad link closes its other connections.
  if (const Incident* broken =
          story.first([](Symptom one) { return is_networks(one) && one != Symptom::lost_peer; });
      broken && !(precedes(first->quote, broken->quote) && !first->peer.empty()))
    first = broken;
  std::map<std::string, std::set<std::string>> reporters_of_peer;
  std::set<std::string> reporters;
  for (const Incident& one : story.incidents) {
    if (!one.is_sure || one.symptom != first->symptom) continue;
    if (!one.peer.empty()) reporters_of_peer[one.peer].insert(one.who.host);
    if (!one.who.host.empty()) reporters.insert(one.who.host);
  }
  if (first->symptom == Symptom::lost_peer) {
    const std::vector<int> left = ranks_that_left(story);
    if (!left.empty() || first->peer.starts_with("127.") || first->peer == "::1")
      return early_exit(story, *first, left);
  }

  // What the failed connections have in common is the likeliest to be at fault.
  std::string peer = first->peer;
  size_t most_reporters = 0;
  for (const auto& [address, hosts] : reporters_of_peer) {
    const size_t count = hosts.size() - hosts.count("");
    if (count > most_reporters || (count == most_reporters && address == first->peer))
      std::tie(peer, most_reporters) = std::pair(address, count);
  }
  const bool is_common_peer = most_reporters > 1;
  const bool is_common_reporter = reporters.size() == 1 && reporters_of_peer.size() != 1 &&
                                  first->symptom == Symptom::link_error;
  const std::vector<std::string> from(reporters.begin(), reporters.end());
  Finding finding{
      .kind = FindingKind::network,
      .headline = text("connections{}{} fail", from.empty() ? "" : " from " + host_list(from),
                       peer.empty() || is_common_reporter ? "" : " to " + peer),
      .details = {story.quoted(first->quote)},
      .cause = first->symptom == Symptom::link_error    ? "link-error"
               : first->symptom == Symptom::unreachable ? "unreachable"
                                                        : "lost-peer",
      .remedy = Remedy::investigate};
  if (!is_common_peer && !first->who.host.empty()) finding.hosts.push_back(first->who.host);
  if (!is_common_reporter && !peer.empty()) finding.hosts.push_back(peer);
  const std::string other_end = peer.empty() ? "the other hosts" : peer;
  if (first->symptom == Symptom::unreachable) {
    finding.fix = text(
        "See that {} is up and has started its ranks, that no firewall is in the way, and that "
        "NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME name an interface that the hosts share.",
        peer.empty() ? "every host" : peer);
    return finding;
  }
  finding.details.emplace_back(
      "A bad link and a peer that has died look the same from here, so no rank is blamed.");
  finding.fix = text("Trace the output of {} too. If no rank died there first, ", other_end);
  if (first->symptom == Symptom::link_error && (is_common_peer || is_common_reporter)) {
    finding.remedy = Remedy::exclude_hosts;
    finding.fix += text("restart without {}, and have its link checked.", finding.hosts[0]);
  } else {
    finding.fix += "have the links at both ends checked.";
  }
  return finding;
}

}  // namespace shardcheck::traces
