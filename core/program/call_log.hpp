#pragma once

#include <map>
#include <vector>

#include "core/comm/record/record.hpp"
#include "core/program/program.hpp"

namespace shardcheck {

/// For an instruction that communicates.
CallTerms terms_of(const Program& program, const Instruction& instruction, const Mesh& mesh);

/// Writes down a program's calls as a record has them. `programs` must outlive it.
class CallLogger {
 public:
  explicit CallLogger(const MeshProgram& programs) : programs_(programs) {}

  /// The calls that `rank` is to make in a training step. A `shift` is a batch of two transfers.
  std::vector<RecordedCall> planned(int rank, int step);

  /// Says where in the spec the instruction of a call that `rank` made came from.
  void add_origin(RecordedCall& call, int rank);

 private:
  const SharedRanks& members_of(const Call& call, int rank);
  std::vector<RecordedCall> calls_of(int instruction, int rank);

  const MeshProgram& programs_;
  std::map<int, SourceLine> sources_;
  // By a call's `axes` and `among`, and the first rank over those axes.
  std::map<std::tuple<Axes, std::vector<int>, int>, SharedRanks> groups_;
};

/// Gives one step's non-blocking calls their waits: before the next blocking call, or at the end.
void add_waits(std::vector<RecordedCall>& calls);

}  // namespace shardcheck
