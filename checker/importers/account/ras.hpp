#pragma once

#include <map>
#include <vector>

#include "checker/importers/account/quote.hpp"
#include "checker/importers/text/prefixes.hpp"

// What `ncclras` says of a running job, in either of its formats.
namespace shardcheck::traces {

class Account;

/// A member of a communicator.
struct RasRank {
  int64_t index = not_known;
  std::string host = {};
  int64_t pid = not_known;

  auto operator<=>(const RasRank&) const = default;
};

/// The members that have launched equally many collectives of one kind. As text, a report lists
/// them only if they are few.
struct RasCount {
  int64_t size = 0;
  std::vector<RasRank> listed = {};

  bool operator==(const RasCount&) const = default;
};

struct RasCommunicator {
  Quote quote = {};
  bool is_world = false;
  std::map<std::string, std::map<int64_t, RasCount>> counts = {};  ///< By kind, and by count.
  std::vector<RasRank> missing = {};
  std::vector<std::pair<RasRank, bool>> failed = {};  ///< With whether the error is CUDA's.
};

struct RasReport {
  struct Silent {
    RasRank process;
    Quote quote;
    bool is_dead = false;
  };

  int64_t gpus = not_known;
  std::map<std::string, RasCommunicator> communicators = {};  ///< By their hashes.
  std::vector<Silent> silent = {};
};

/// Keeps it as the latest report, and learns the processes of its world's ranks.
void add_ras_report(Account& account, RasReport report);

/// Adds the failures in the latest report. A process that an earlier one missed may be back.
void add_ras_incidents(Account& account);

}  // namespace shardcheck::traces
