#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/location.hpp"

namespace shardcheck {

enum class Schedule : uint8_t {
  gpipe,
  one_f_one_b,
  interleaved,
  zero_bubble,
  zero_bubble_v,
  dualpipe_v,
  written
};

/// The names of all but the last, as a spec writes them.
const std::vector<std::string>& schedule_names();
std::string_view to_string(Schedule schedule);

constexpr bool is_v_shaped(Schedule schedule) {
  return schedule == Schedule::zero_bubble_v || schedule == Schedule::dualpipe_v;
}

/// The stage of each chunk: down the stages and up again for a V, and otherwise round and round.
std::vector<int> usual_layout(Schedule schedule, int stages, int chunks_per_stage);

/// A backward pass may be run in two parts: the gradient of the chunk's input, which the stage
/// before is waiting for, and those of its weights, which nobody is.
enum class PassKind : uint8_t { forward, backward, input_gradient, weight_gradient };

/// The letter of each kind, as in torch.distributed.pipelining.
constexpr std::string_view pass_letters = "FBIW";

/// One microbatch going through one chunk.
struct Pass {
  int chunk = 0;
  int microbatch = 0;
  PassKind kind = PassKind::forward;

  auto operator<=>(const Pass&) const = default;
};

/// "3F0": chunk, kind, microbatch.
std::string to_string(const Pass& pass);

/// A schedule that the user has listed.
struct WrittenSchedule {
  struct Entry {
    Pass pass;
    Location location;
  };

  std::vector<std::vector<Entry>> of_stage = {};
  std::vector<Location> rows = {};
  bool lists_transfers = false;  ///< They are left out, and laid out as for any other schedule.
};

}  // namespace shardcheck
