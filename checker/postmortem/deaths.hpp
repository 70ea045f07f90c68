#pragma once

#include "checker/postmortem/story.hpp"

// When a job dies, nearly all of its ranks report a failure, and most of those only follow from
// another's: a rank times out and aborts, loses its peer, or is ended by its launcher.
namespace shardcheck::traces {

/// Processes that have failed by themselves, all in one way.
struct Death {
  Incident cause;                  ///< The first one's, with its line of code.
  std::optional<Quote> exit = {};  ///< How it ended, if that is another line.
  std::vector<int> ranks = {};     ///< Empty if the logs do not show them.
  std::vector<std::string> hosts = {};
};

/// Those with ranks come first, and of them the earliest.
std::vector<Death> find_deaths(const Story& story);

}  // namespace shardcheck::traces
