#pragma once

#include <map>
#include <vector>

#include "core/comm/record/record.hpp"
#include "core/program/program.hpp"

namespace shardcheck {

/// For an instruction that communicates.
Signature signature_of(const Program& program, const Instruction& instruction, const Mesh& mesh);

/// Writes down a program's calls as a record has them.
class CallLogger {
 public:
  explicit CallLogger(const MeshProgram& programs) : programs_(programs) {}

  /// The calls that `rank` is to make in a training step.
  std::vector<RecordedCall> planned(int rank, int step);

  /// Says where in the spec a call that `rank` made for `instruction` came from.
  void add_origin(RecordedCall& call, const Instruction& instruction);

 private:
  RecordedCall describe(const Instruction& instruction, int rank);

  const MeshProgram& programs_;
  std::map<int, SourceLine> sources_;
  std::map<std::vector<int>, SharedRanks> groups_;
};

/// Gives one step's non-blocking calls their waits: before the next blocking call, or at the end.
void add_waits(std::vector<RecordedCall>& calls);

}  // namespace shardcheck
