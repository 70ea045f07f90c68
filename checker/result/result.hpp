#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checker/result/plan_summary.hpp"
#include "checker/result/value_summary.hpp"
#include "core/base/error.hpp"
#include "core/base/finding.hpp"

namespace shardcheck {

/// In the order of their exit statuses.
enum class Status : uint8_t { pass, fail, error, inconclusive };

std::string_view to_string(Status status);

/// What a check has concluded.
struct Verdict {
  Status status = Status::pass;
  std::vector<Finding> findings = {};
  bool failed_as_expected = false;
  std::optional<InputError> error = {};  ///< Why the status is `error` or `inconclusive`.
  std::vector<std::string> notes = {};
  /// The rank of a recorded job whose early end the error tells of.
  std::optional<int> stopped_rank = {};
  std::vector<Finding> warnings = {};  ///< They are shown, and leave the status as it is.
  /// A script has turned down this combination of a sweep. The status is `inconclusive`.
  bool is_refused = false;
};

struct Seconds {
  double reference = 0;
  double mesh = 0;
  double compare = 0;
  double total = 0;
};

/// The outcome of one check: of a spec with one set of settings, of two records, or of a job.
struct Result {
  std::string spec;
  std::vector<std::pair<std::string, std::string>> settings = {};
  std::string backend = "sim";
  Mesh mesh = {};
  Verdict verdict = {};
  PlanSummary plan = {};
  ValueSummary values = {};
  Seconds seconds = {};
  bool knows_ranks = true;  ///< A job's files may not show how many it had.
};

inline Status status_of(const Result& result) { return result.verdict.status; }

/// Its own cause, or else its kind.
const std::string& cause_of(const Finding& finding);

/// The first of error, fail, inconclusive and pass that any result has. One that is refused counts
/// only if all are.
Status overall_status(const std::vector<Result>& results);

/// "all_reduce(dp+tp)", "gelu_grad"
std::string op_label(const ListedOp& op, const Result& result);

}  // namespace shardcheck
