#pragma once

#include <functional>
#include <string>

namespace shardcheck::scripts {

/// A run of the script that the check needs. The Python package carries it out.
struct RunRequest {
  /// `written`, `widened`, `reference` or `nudged`: see docs/verify.md. For `kept`, nothing is run,
  /// and the answer is the widened run that an earlier check has kept.
  std::string kind;
  int combination = 0;      ///< Which one of a sweep.
  bool is_of_kept = false;  ///< The reference replays the kept run, and not the mesh.
  int steps = 0;            ///< Stop after this many; 0 for as many as the user has asked for.
  bool is_alone = false;    ///< The reference is given only the first rank's data.
  double loss_scale = 1;    ///< The reference's gradients are multiplied by it.
  int direction = 0;        ///< Which of the random directions the params are nudged along.
};

/// Runs the script, and gives the folder of its record.
using Runner = std::function<std::string(const RunRequest&)>;

}  // namespace shardcheck::scripts
