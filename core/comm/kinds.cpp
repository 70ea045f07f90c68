#include "core/comm/kinds.hpp"

namespace shardcheck {
namespace {

std::optional<Collective> kind_among(bool KindInfo::*is_allowed, std::string_view name) {
  for (const KindInfo& info : kind_table) {
    if (info.*is_allowed && info.name == name) return info.kind;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Collective> parse_collective(std::string_view name) {
  return kind_among(&KindInfo::in_specs, name);
}

std::optional<Collective> parse_recorded_kind(std::string_view name) {
  return kind_among(&KindInfo::in_jobs, name);
}

ShiftPeers shift_peers(int index, int by, int members) {
  const int forward = (by % members + members) % members;
  return {.to = (index + forward) % members, .from = (index + members - forward) % members};
}

}  // namespace shardcheck
