#pragma once

#include <functional>
#include <optional>
#include <string>

#include "checker/result/result.hpp"
#include "compiler/syntax/document.hpp"
#include "compiler/syntax/settings.hpp"
#include "core/program/backend.hpp"

namespace shardcheck {

struct CheckOptions {
  Simulator& simulator;
  Backend* backend = nullptr;  ///< Runs the mesh. If null, the simulator does.
  bool runs = true;            ///< Otherwise only the plan is checked, and no tensor is allocated.
  std::optional<double> max_memory = {};
  std::string save_path = {};
  bool saves_mesh = false;
  std::string record_path = {};
  bool tries_fixes = true;
  std::function<void(double)> on_progress = {};  ///< Told what share of the values is checked.
};

/// A result that only names the case.
Result blank_result(const std::string& path, const Settings& settings);

/// One spec's check from end to end. It never throws: bad input is a result too.
Result check_document(const Yaml& document, const std::string& path, const Settings& settings,
                      const CheckOptions& options);

/// The result of work that ended in the exception now being handled.
Result result_of_exception(Result so_far);

}  // namespace shardcheck
