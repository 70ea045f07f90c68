#pragma once

#include <map>
#include <string>
#include <vector>

#include "checker/result/result.hpp"
#include "checker/values/judge.hpp"
#include "checker/values/saver.hpp"

namespace shardcheck {

class NarrowedReference;
class Recorder;

/// What running the reference and the mesh showed.
struct ValueOutcome {
  int step = 0;                ///< The training step of the faults. Later ones would only follow.
  std::vector<Ruling> faults;  ///< In the order of findings.
  std::vector<std::pair<int64_t, Finding>> unmet_values;  ///< Of `expect.values`, with their order.
  ValueSummary values;
  std::optional<Finding> stray_call;      ///< The first that a real rank made and the plan lacks.
  std::optional<TensorId> tie_broken_in;  ///< The first tensor that only a broken tie explains.
  /// About the first tensor in which rounding cannot be told from a fault. Later steps are not
  /// judged.
  std::optional<std::string> doubt;
  /// In a run that does not decide: about an update that has sent the two sides different ways.
  std::optional<std::string> parting;
  Seconds seconds;

  bool passed() const { return faults.empty() && unmet_values.empty() && !stray_call && !doubt; }
};

struct ValueCheck {
  const Spec& spec;
  const Compiled& compiled;
  Simulator& simulator;
  Backend& backend;          ///< For the mesh.
  bool in_own_types = true;  ///< Only then do `expect.values` and tolerances apply.
  bool decides = true;       ///< False if the plan has passed in float64.
  Saver* saver = nullptr;
  Recorder* recorder = nullptr;
  /// A float64 run fills it. A run in the spec's own types takes it in place of the reference,
  /// allows only the least bounds, and so says nothing unless it passes.
  NarrowedReference* narrowed = nullptr;
  std::function<void(double)> on_progress = {};

  /// Real ranks break exact ties that the simulator keeps. That is put down to rounding only if
  /// this says that the plan is right, since it would also hide a plan that mishandles a tie.
  std::function<bool()> passes_on_simulator = {};
  /// Asked after each training step for a call that the ranks made and the plan lacks.
  std::function<std::optional<Finding>(const Run&, int step)> check_calls = {};

  bool spares_reference() const { return narrowed && in_own_types; }

  ValueOutcome run() const;

  /// For a mesh that cannot run.
  void save_reference() const;
};

}  // namespace shardcheck
