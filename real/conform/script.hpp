#pragma once

#include <map>

#include "real/real_backend.hpp"

namespace shardcheck::real {

/// How one rank's result differs from the simulator's.
struct Discrepancy {
  int trial = 0;
  int rank = 0;
  int64_t wrong = 0;  ///< Elements.
};

struct ScriptOutcome {
  std::vector<Discrepancy> discrepancies;
  std::vector<std::vector<double>> seconds;  ///< Of each rank's calls, in order.
};

/// Programs that are written by hand, one for each rank of a one-axis mesh.
class Script {
 public:
  explicit Script(int ranks);

  int ranks() const { return programs_.mesh.rank_count(); }

  // Each gives the register of its result.
  int feed(int rank, const Tensor& values);
  int add(int rank, Action action, std::vector<int> operands, TensorType type);

  /// The register is a result of `trial`. An element may be off by `tolerance` times the largest.
  void check(int rank, int reg, int trial, double tolerance = 0);

  /// Runs it on both, once.
  ScriptOutcome run(RealBackend& backend, Simulator& simulator, CallManner manner);

 private:
  void append(int rank, Instruction instruction);

  MeshProgram programs_;
  std::vector<Tensor> sources_;
  std::map<int, double> tolerances_;
};

/// Whole numbers from `-limit` to `limit` that look random; as booleans, about half are true.
Tensor patterned(const TensorType& type, uint64_t seed, int64_t limit);

}  // namespace shardcheck::real
