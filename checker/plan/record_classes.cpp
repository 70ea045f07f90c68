#include "checker/plan/record_classes.hpp"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "checker/plan/rank_classes.hpp"

namespace shardcheck {
namespace {

// Other programs have more types than we do, but each name has its bits: `int32`, `float8_e5m2`.
int64_t bytes_of(const RecordedCall& call) {
  const size_t digit = call.dtype.find_first_of("123456789");
  const int64_t bits =
      digit == std::string::npos ? 8 : std::strtol(call.dtype.c_str() + digit, nullptr, 10);
  return call.count * std::clamp<int64_t>(bits / 8, 1, 16);
}

// The axes along which the members differ, so that like groups of other ranks read the same.
std::string label_of(const RecordedCall& call, int rank, const Mesh& mesh) {
  const std::vector<int> pair{rank, call.peer};
  const std::vector<int>& members = call.is_transfer() ? pair : *call.group;
  Axes axes = mesh.long_axes();
  std::erase_if(axes, [&](int axis) {
    return std::ranges::all_of(members, [&](int other) {
      return mesh.coordinate(other, axis) == mesh.coordinate(rank, axis);
    });
  });
  const bool is_whole = call.is_transfer() || int(members.size()) == mesh.group_size(axes);
  return text("{}({}{})", call.op, is_whole ? "" : text("{} of ", members.size()),
              mesh.label(axes));
}

RankClass class_of_rank(const Record& record, int rank, int step) {
  RankClass own{{rank}};
  for (const RecordedCall& call : record.ranks.at(rank).calls) {
    const int members = call.is_transfer() ? 2 : int(call.group->size());
    if (call.step != step || members == 1) continue;
    const int64_t bytes = bytes_of(call);
    own.bytes_sent += bytes_sent(
        {parse_collective(call.op).value_or(Collective::all_gather), DType::boolean, bytes},
        members);
    // A line's number changes with every edit above it, so only the file is named.
    const std::string serves = call.serves.empty()
                                   ? std::filesystem::path(call.source.file).filename().string()
                                   : call.serves;
    add_call(own, {call.phase, label_of(call, rank, record.mesh), serves, "", double(bytes)});
  }
  return own;
}

}  // namespace

std::vector<RankClass> classes_of_record(const Record& record) {
  // A job may end just after a step begins, with no call or only a last barrier in it.
  int last = 0;
  for (const auto& [rank, own] : record.ranks) {
    for (const RecordedCall& call : own.calls)
      last = call.op == "barrier" ? last : std::max(last, call.step);
  }
  std::vector<RankClass> classes;
  for (const auto& entry : record.ranks) {
    RankClass own = class_of_rank(record, entry.first, last);
    const auto like = std::ranges::find_if(classes, [&](const RankClass& other) {
      return other.order == own.order &&
             std::ranges::equal(other.calls, own.calls, {}, &CallTotal::bytes, &CallTotal::bytes);
    });
    like == classes.end() ? classes.push_back(std::move(own)) : like->ranks.push_back(entry.first);
  }
  return classes;
}

}  // namespace shardcheck
