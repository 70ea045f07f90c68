#pragma once

#include <deque>
#include <map>
#include <optional>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "core/comm/call.hpp"

namespace shardcheck {

/// A call that a rank has made and is blocked in.
struct Posting {
  int rank = 0;
  int group = -1;  ///< From Matcher::group; -1 for a transfer.
  int peer = -1;   ///< For a transfer, the global rank at the other end.
  const Signature* signature = nullptr;
  size_t position = 0;  ///< The caller's own note of which call this is.
};

/// Calls that match: a collective's in the order of its group, or a send and then its receive.
using Meeting = SmallVector<Posting>;

/// Pairs calls as NCCL does: by their order within a group, or between a sender and a receiver.
class Matcher {
 public:
  /// The number of the group with these members. The first order given is the group's order.
  int group(const std::vector<int>& members);
  const std::vector<int>& members(int group) const { return groups_[group].members; }

  /// `rank`'s posting of a program's call.
  Posting posting(const Mesh& mesh, int rank, const Call& call, const Signature& signature,
                  size_t position);

  /// The meeting that this call completes, if it is the last to arrive.
  std::optional<Meeting> post(const Posting& posting);

  /// Every call that has not met its match, by rank.
  std::vector<Posting> waiting() const;

 private:
  struct Group {
    std::vector<int> members;
    std::unordered_map<int, int> index_of;
    std::vector<std::vector<Posting>> queues;  // For each member; longer than 1 only in a bucket.
    size_t arrived = 0;
  };

  std::deque<Group> groups_;
  std::map<std::vector<int>, int> group_by_members_;
  std::map<std::tuple<Axes, std::vector<int>>, std::vector<int>, std::less<>> group_of_rank_;
  std::map<std::pair<int, int>, std::vector<Posting>> transfers_;  // By sender and receiver.
};

/// Two calls of a meeting that cannot go together.
struct Disagreement {
  size_t first = 0;
  size_t second = 0;
  bool in_parts = false;  ///< What `first` sends to `second` is not what that expects from it.
};

std::optional<Disagreement> find_disagreement(const Meeting& meeting);

}  // namespace shardcheck
