// Reports for CI servers: JUnit XML, and GitHub's workflow commands.
#include <algorithm>
#include <filesystem>

#include "checker/report/report.hpp"
#include "core/base/platform/process.hpp"

namespace shardcheck {
namespace {

std::string escaped(std::string_view words,
                    std::initializer_list<std::pair<char, const char*>> codes) {
  std::string out;
  for (const char letter : printable(words)) {
    const auto* code = std::ranges::find(codes, letter, &std::pair<char, const char*>::first);
    code == codes.end() ? out += letter : out += code->second;
  }
  return out;
}

std::string in_xml(std::string_view words) {
  return escaped(words, {{'&', "&amp;"}, {'<', "&lt;"}, {'>', "&gt;"}, {'"', "&quot;"}});
}

std::string first_line(const std::string& words) { return words.substr(0, words.find('\n')); }

// A check that could not be made is an error and not a skip, as it must not look green.
std::string test_case(const Result& result) {
  std::string out = text(R"(    <testcase classname="shardcheck" name="{}" time="{:.3f}")",
                         in_xml(title_of(result)), result.seconds.total);
  if (result.verdict.status == Status::pass && result.verdict.warnings.empty()) return out + "/>\n";
  if (result.verdict.status == Status::pass) {
    return out + text(">\n      <system-out>{}</system-out>\n    </testcase>\n",
                      in_xml(verdict_text(result)));
  }
  if (result.verdict.is_refused) {
    return out + text(">\n      <skipped message=\"{}\"/>\n    </testcase>\n",
                      in_xml(result.verdict.error.value().what()));
  }
  const bool failed = result.verdict.status == Status::fail;
  const std::string kind(failed ? to_string(result.verdict.findings.at(0).kind)
                                : to_string(result.verdict.status));
  const std::string cause = failed                 ? result.verdict.findings[0].headline
                            : result.verdict.error ? result.verdict.error->what()
                                                   : kind;
  return out + text(">\n      <{0} type=\"{1}\" message=\"{2}\">{3}</{0}>\n    </testcase>\n",
                    failed ? "failure" : "error", kind, in_xml(first_line(cause)),
                    in_xml(verdict_text(result)));
}

// GitHub finds a file only by its plain path from the root of the repository.
std::string annotated_path(const std::string& path) {
  namespace fs = std::filesystem;
  const std::string workspace = process_variable("GITHUB_WORKSPACE");
  std::error_code failure;
  const fs::path inside =
      workspace.empty() ? "" : fs::relative(fs::absolute(path, failure), workspace, failure);
  return (inside.empty() || *inside.begin() == ".." ? fs::path(path).lexically_normal() : inside)
      .generic_string();
}

std::string annotation(const Result& result, const Location& location, const std::string& words,
                       std::string_view level = "error") {
  const auto property = [](std::string_view value) {
    return escaped(value, {{'%', "%25"}, {'\n', "%0A"}, {':', "%3A"}, {',', "%2C"}});
  };
  return text("::{} file={}{},title={}::{}\n", level,
              property(location ? annotated_path(location.file->path) : result.spec),
              location ? text(",line={},col={}", location.line(), location.column()) : "",
              property("shardcheck: " + title_of(result)),
              escaped(words, {{'%', "%25"}, {'\n', "%0A"}}));
}

bool is_junit_report(const std::string& path) {
  return start_of_file(path, 256).find(R"(<testsuites name="shardcheck")") != std::string::npos;
}

}  // namespace

const OutputFormat junit_report_format{"a JUnit report", is_junit_report};

std::string junit_report(const std::vector<Result>& results) {
  std::string cases;
  double seconds = 0;
  for (const Result& result : results) {
    cases += test_case(result);
    seconds += result.seconds.total;
  }
  const auto count = [&](Status status) {
    return std::ranges::count_if(results, [&](const Result& one) {
      return status_of(one) == status && !one.verdict.is_refused;
    });
  };
  const std::string totals = text(
      R"(name="shardcheck" tests="{}" failures="{}" errors="{}" time="{:.3f}")", results.size(),
      count(Status::fail), count(Status::error) + count(Status::inconclusive), seconds);
  return text(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {0}>\n  <testsuite {0}>\n{1}  "
      "</testsuite>\n</testsuites>\n",
      totals, cases);
}

std::string without_workflow_commands(std::string_view words) {
  std::vector<std::string> lines = split(words, '\n');
  for (std::string& line : lines) {
    // The runner skips any kind of space before a command, in Unicode too.
    const auto first =
        std::ranges::find_if(line, [](char byte) { return byte > ' ' && byte < 0x7F; });
    if (std::string_view(first, line.end()).starts_with("::")) line.insert(first + 1, ' ');
    // Its older form counts anywhere in a line.
    for (size_t at = line.find("##["); at != std::string::npos; at = line.find("##[", at))
      line.insert(at + 2, " ");
  }
  return join(lines, "\n");
}

std::string github_annotations(const Result& result) {
  const auto words_of = [](const Finding& finding) {
    return finding.message() + (finding.fix.empty() ? "" : "\nFix: " + finding.fix);
  };
  std::string out;
  for (const Finding& warning : result.verdict.warnings)
    out += annotation(result, warning.location, words_of(warning), "warning");
  if (result.verdict.status == Status::pass || result.verdict.is_refused) return out;
  if (const auto& error = result.verdict.error; error && result.verdict.status != Status::fail)
    return out + annotation(result, error->location,
                            error->what() + (error->hint.empty() ? "" : "\n" + error->hint));
  for (size_t i = 0; i < std::min(result.verdict.findings.size(), most_listed_findings); ++i) {
    const Finding& finding = result.verdict.findings[i];
    out += annotation(result, finding.location, words_of(finding));
  }
  return out;
}

}  // namespace shardcheck
