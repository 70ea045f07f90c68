#pragma once

#include <string>
#include <vector>

#include "checker/result/result.hpp"
#include "core/base/outputs.hpp"

namespace shardcheck {

constexpr size_t most_listed_findings = 5;

/// The spec and its settings.
std::string title_of(const Result& result);

/// Valid UTF-8, with no control character but line breaks and tabs: safe in a terminal and in XML.
std::string printable(std::string_view words);

/// With a space in whatever GitHub's runner would take for a command, such as `::notice::`.
std::string without_workflow_commands(std::string_view words);

/// The verdict, the notes and the findings; or the error.
std::string verdict_text(const Result& result);

/// Whether a plan fits, the time of its step, and what fills its memory. It must have programs.
std::string overview_text(const Result& result);

/// That overview; then placements, groups, and each program's traffic, memory and ops. Long lists
/// are cut short unless `in_full`.
std::string plan_text(const Result& result, bool in_full);

/// A table for each spec that has several plans among the results.
std::string plan_tables_text(const std::vector<Result>& results);

/// "12 passed, 1 failed"
std::string summary_text(const std::vector<Result>& results);

std::string json_report(const std::vector<Result>& results);
std::string junit_report(const std::vector<Result>& results);
std::string html_report(const std::vector<Result>& results);
/// The estimated steps, in the Trace Event format that Perfetto opens. Throws InputError if all
/// results pass, and none has an estimate.
std::string timeline_report(const std::vector<Result>& results);
std::string github_annotations(const Result& result);

extern const OutputFormat json_report_format;
extern const OutputFormat junit_report_format;
extern const OutputFormat html_report_format;
extern const OutputFormat timeline_report_format;

}  // namespace shardcheck
