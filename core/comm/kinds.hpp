#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

// Every fact about a kind of call is in one row of one table, and other code asks the row.
//
// `kind_info(Collective::reduce_scatter)` says that the call reduces, has no root, and splits its
// operand. So for 12 elements among 4 members, `buffers` gives 12 in and 3 out, and each member
// sends 3/4 of the bytes.
namespace shardcheck {

enum class Collective : uint8_t {
  all_reduce,
  all_gather,
  reduce_scatter,
  all_to_all,
  broadcast,
  reduce,
  shift,
  barrier,
  send,
  recv,
  gather_to_root,
  scatter_from_root,
  other  ///< Any kind that a job's files name and we do not know. It stays the last.
};

/// What the `root` of a call is.
enum class RootMeaning : uint8_t { none, member, distance };

/// The elements that one member passes in and gets back, as far as they are known.
struct BufferSizes {
  std::optional<int64_t> input = {};
  std::optional<int64_t> output = {};
  bool operator==(const BufferSizes&) const = default;
};

/// What one of several members sends of a whole buffer of `bytes`, by the ring algorithm.
namespace sending {

constexpr double nothing(double /*bytes*/, int /*members*/) { return 0; }
constexpr double whole_buffer(double bytes, int /*members*/) { return bytes; }
constexpr double others_parts(double bytes, int members) { return bytes * (members - 1) / members; }
constexpr double others_parts_twice(double bytes, int members) {
  return others_parts(2 * bytes, members);
}

}  // namespace sending

struct KindInfo {
  Collective kind;
  std::string_view name;
  std::array<std::string_view, 2> nccl_names = {};  ///< As NCCL's releases log it.
  bool in_specs = true;                             ///< A spec may name it.
  bool in_jobs = true;                              ///< A record, dump or log may.

  bool is_transfer = false;  ///< It has a peer, and the rest of the group takes no part.
  bool has_data = true;      ///< It has a type and a count.
  bool reduces = false;
  RootMeaning root = RootMeaning::none;
  bool splits_operand = false;      ///< Into a part for each member.
  bool joins_result = false;        ///< From a part of each member.
  bool has_own_counts = false;      ///< The sizes that members pass may rightly differ.
  bool needs_every_member = false;  ///< It ends on no member before all have made it.
  double (*sends)(double bytes, int members);

  /// Whether the whole buffer is the result, rather than the operand.
  constexpr bool counts_result() const { return joins_result && !splits_operand; }

  /// For a whole buffer of `count` elements in equal parts.
  constexpr BufferSizes buffers(int64_t count, int members) const {
    if (splits_operand == joins_result) return {count, count};
    return splits_operand ? BufferSizes{count, count / members}
                          : BufferSizes{count / members, count};
  }

  constexpr double bytes_sent(double bytes, int members) const {
    return members == 1 ? 0 : sends(bytes, members);
  }
};

inline constexpr std::array kind_table{
    KindInfo{.kind = Collective::all_reduce,
             .name = "all_reduce",
             .nccl_names = {"AllReduce"},
             .reduces = true,
             .needs_every_member = true,
             .sends = sending::others_parts_twice},
    KindInfo{.kind = Collective::all_gather,
             .name = "all_gather",
             .nccl_names = {"AllGather"},
             .joins_result = true,
             .needs_every_member = true,
             .sends = sending::others_parts},
    KindInfo{.kind = Collective::reduce_scatter,
             .name = "reduce_scatter",
             .nccl_names = {"ReduceScatter"},
             .reduces = true,
             .splits_operand = true,
             .sends = sending::others_parts},
    KindInfo{.kind = Collective::all_to_all,
             .name = "all_to_all",
             .nccl_names = {"AlltoAll", "AllToAll"},
             .splits_operand = true,
             .joins_result = true,
             .has_own_counts = true,
             .needs_every_member = true,
             .sends = sending::others_parts},
    KindInfo{.kind = Collective::broadcast,
             .name = "broadcast",
             .nccl_names = {"Broadcast"},
             .root = RootMeaning::member,
             .sends = sending::whole_buffer},
    KindInfo{.kind = Collective::reduce,
             .name = "reduce",
             .nccl_names = {"Reduce"},
             .reduces = true,
             .root = RootMeaning::member,
             .sends = sending::whole_buffer},
    KindInfo{.kind = Collective::shift,
             .name = "shift",
             .in_jobs = false,
             .root = RootMeaning::distance,
             .sends = sending::whole_buffer},
    KindInfo{.kind = Collective::barrier,
             .name = "barrier",
             .has_data = false,
             .needs_every_member = true,
             .sends = sending::nothing},
    KindInfo{.kind = Collective::send,
             .name = "send",
             .nccl_names = {"Send"},
             .is_transfer = true,
             .sends = sending::whole_buffer},
    KindInfo{.kind = Collective::recv,
             .name = "recv",
             .nccl_names = {"Recv"},
             .is_transfer = true,
             .sends = sending::nothing},
    KindInfo{.kind = Collective::gather_to_root,
             .name = "gather",
             .nccl_names = {"Gather"},
             .in_specs = false,
             .root = RootMeaning::member,
             .has_own_counts = true,
             .sends = sending::others_parts},
    KindInfo{.kind = Collective::scatter_from_root,
             .name = "scatter",
             .nccl_names = {"Scatter"},
             .in_specs = false,
             .root = RootMeaning::member,
             .has_own_counts = true,
             .sends = sending::others_parts},
    KindInfo{.kind = Collective::other,
             .name = "call",
             .in_specs = false,
             .in_jobs = false,
             .sends = sending::whole_buffer},
};

static_assert(
    [] {
      for (size_t i = 0; i < kind_table.size(); ++i) {
        if (size_t(kind_table[i].kind) != i) return false;
      }
      return kind_table.back().kind == Collective::other;
    }(),
    "every kind needs its row, in the order of the enum");

constexpr const KindInfo& kind_info(Collective kind) { return kind_table[size_t(kind)]; }
constexpr bool is_transfer(Collective kind) { return kind_info(kind).is_transfer; }
constexpr bool reduces(Collective kind) { return kind_info(kind).reduces; }
constexpr std::string_view to_string(Collective kind) { return kind_info(kind).name; }

/// The kind of this name, among those that a spec may name.
std::optional<Collective> parse_collective(std::string_view name);

/// The same, among those that a record may name.
std::optional<Collective> parse_recorded_kind(std::string_view name);

/// On each member, a `shift` is a send and a receive that start together. These are their peers, as
/// numbers in the group.
struct ShiftPeers {
  int to = 0;
  int from = 0;
};

ShiftPeers shift_peers(int index, int by, int members);

}  // namespace shardcheck
