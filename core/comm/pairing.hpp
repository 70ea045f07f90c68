#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "core/comm/terms.hpp"

// Which calls go together. As under NCCL, only their order counts: the k-th call of each member of
// a group meets the k-th of every other, whatever the calls are. The sends from one rank to another
// and their receives are a group of two, which is called a channel.
namespace shardcheck {

/// What a group's calls stand for. Only records have any but `calls`.
enum class GroupRole : uint8_t {
  calls,
  connection,  ///< Each member's first use of a communicator, whatever call that is.
  creation     ///< The making of process groups, in which all ranks take part.
};

/// Ranks whose calls match by their order.
struct CallGroup {
  std::vector<int> ranks;  ///< In the group's order; for a channel, the sender and the receiver.
  bool is_channel = false;
  std::string name = {};
  std::string axis = {};  ///< What findings call the group.
  GroupRole role = GroupRole::calls;
  bool is_ordered = false;  ///< A rank's batches in all such groups run one after another.
};

/// A rank's place in a group. Groups are numbered from 0.
struct Membership {
  int group = 0;
  int index = 0;
  int group_size = 0;
};

/// A call that a member has started.
struct Arrival {
  int rank = 0;
  int index = 0;  ///< In the group.
  int call = 0;   ///< The caller's own number for it.
  const CallTerms* terms = nullptr;
};

/// Brings matching calls together. It allocates nothing once its buffers have grown.
class Pairing {
 public:
  /// The number of the member's next call in its group, from 1.
  int64_t next_sequence(const Membership& member);

  /// If this call is the last to arrive, all that match it, in the order in which they arrived.
  /// They are valid until the next arrival or departure.
  std::span<Arrival> arrive(const Membership& member, int64_t sequence, const Arrival& arrival);

  /// From now on, calls go ahead without this member. Returns those that waited only for it.
  std::vector<std::vector<Arrival>> depart(const Membership& member);

 private:
  using OpenCalls = std::map<int64_t, std::vector<Arrival>>;  // By sequence.

  struct GroupState {
    std::vector<int64_t> calls_made;  // By each member.
    std::vector<bool> has_departed;
    size_t present = 0;
    OpenCalls open;

    bool has_all(const std::vector<Arrival>& arrivals) const;
  };

  GroupState& state_of(const Membership& member);

  std::vector<GroupState> groups_;
  std::vector<OpenCalls::node_type> spare_;
};

/// Two of a group's matching calls that cannot go together, by their places in the group.
struct Disagreement {
  size_t first = 0;
  size_t second = 0;
  CallTerm term = CallTerm::count;
  bool in_parts = false;  ///< What `first` sends to `second` is not what that expects from it.
};

// `calls` has every member's call, in the group's order.

/// For the calls of programs, whose terms are all known.
std::optional<Disagreement> find_disagreement(std::span<const Arrival> calls);

/// For calls in which each member sends a part to each.
std::optional<Disagreement> find_unequal_part(std::span<const Arrival> calls);

}  // namespace shardcheck
