#pragma once

#include <memory>
#include <optional>

#include "checker/result/result.hpp"
#include "compiler/syntax/document.hpp"
#include "compiler/syntax/settings.hpp"

namespace shardcheck {

/// One spec with one combination of its sweep.
struct SpecCase {
  std::string path;
  std::shared_ptr<const Yaml> document = {};
  Settings settings = {};
  std::optional<Result> result = {};  ///< There from the start if the file cannot be read.
};

/// Which specs and cases `run` or `plan` is to check.
struct SpecArguments {
  std::vector<std::string> paths;
  std::vector<std::string> settings;
  std::vector<std::string> only;
  bool shrinks = false;
};

/// Every case that they name, in order.
std::vector<SpecCase> spec_cases(const SpecArguments& given);

/// Throws InputError unless there is only one, as `flag` needs.
void require_one_case(const std::vector<SpecCase>& cases, const char* flag);

}  // namespace shardcheck
