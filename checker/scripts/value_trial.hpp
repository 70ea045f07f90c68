#pragma once

#include "checker/scripts/causes.hpp"
#include "checker/scripts/runner.hpp"

namespace shardcheck::scripts {

/// A run that got to its end, or why it did not.
struct RunOutcome {
  std::optional<ScriptRun> run;
  std::string failure = {};
};

using Run = std::function<RunOutcome(const RunRequest&)>;

/// What a script's values have shown.
struct ValueVerdict {
  std::vector<Finding> findings = {};
  std::vector<Finding> warnings = {};
  std::vector<std::string> doubts = {};  ///< With any, finding nothing is no pass.
  std::vector<std::string> notes = {};
  ValueSummary values = {};
  std::map<TensorId, TensorType> types = {};
};

/// All checks of a script that has run to its end as written: its data, its replicas, and its
/// gradients against one rank, or where that cannot be done fairly, against its own loss.
class ValueTrial {
 public:
  /// `proven` are references that other combinations have agreed with. The trial makes one of its
  /// own only if the mesh agrees with none of them, and adds it if the mesh agrees with that.
  ValueTrial(const ScriptRun& written, Run run, std::vector<ScriptRun>& proven)
      : written_(written), run_(std::move(run)), proven_(proven) {}

  ValueVerdict judge();

  /// Empty without a reference.
  const Layout& layout() const { return layout_; }

  /// The widened run, if it was held against a fair reference.
  const ScriptRun* replayed() const { return is_fair_ ? &widened_ : nullptr; }

 private:
  Runs runs() const { return {written_, widened_, reference_ ? &*reference_ : nullptr}; }
  std::optional<Agreement> share_a_reference();
  /// Gives the reason if there can be none.
  std::optional<std::string> make_reference();
  void check_replicas();
  /// Gives the reason if the reference does not do the mesh's work, so that it proves nothing.
  std::optional<std::string> check_against_reference(bool explains);
  AloneTrial try_alone(int step) const;
  std::optional<std::string> why_unfair(const Agreement& agreement, const AloneTrial& alone,
                                        int step) const;
  void report_coverage(Agreement agreement, bool is_shared = false);
  void check_against_own_loss();

  const ScriptRun& written_;
  Run run_;
  std::vector<ScriptRun>& proven_;
  ScriptRun widened_;
  bool is_fair_ = false;
  std::optional<ScriptRun> reference_;
  Layout layout_;
  ValueVerdict verdict_;
};

}  // namespace shardcheck::scripts
