// Reports for CI servers: JUnit XML, and GitHub's workflow commands.
#include <algorithm>

#include "checker/report/report.hpp"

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
  if (result.verdict.status == Status::pass) return out + "/>\n";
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

std::string annotation(const Result& result, const Location& location, const std::string& words) {
  const auto property = [](std::string_view value) {
    return escaped(value, {{'%', "%25"}, {'\n', "%0A"}, {':', "%3A"}, {',', "%2C"}});
  };
  return text(
      "::error file={}{},title={}::{}\n", property(location ? location.file->path : result.spec),
      location ? text(",line={},col={}", location.line(), location.column()) : "",
      property("shardcheck: " + title_of(result)), escaped(words, {{'%', "%25"}, {'\n', "%0A"}}));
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
  const auto count = [&](Status status) { return std::ranges::count(results, status, status_of); };
  const std::string totals = text(
      R"(name="shardcheck" tests="{}" failures="{}" errors="{}" time="{:.3f}")", results.size(),
      count(Status::fail), count(Status::error) + count(Status::inconclusive), seconds);
  return text(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {0}>\n  <testsuite {0}>\n{1}  "
      "</testsuite>\n</testsuites>\n",
      totals, cases);
}

std::string github_annotations(const Result& result) {
  if (result.verdict.status == Status::pass) return "";
  if (const auto& error = result.verdict.error; error && result.verdict.status != Status::fail)
    return annotation(result, error->location,
                      error->what() + (error->hint.empty() ? "" : "\n" + error->hint));
  std::string out;
  for (size_t i = 0; i < std::min(result.verdict.findings.size(), most_listed_findings); ++i) {
    const Finding& finding = result.verdict.findings[i];
    out += annotation(result, finding.location,
                      finding.message() + (finding.fix.empty() ? "" : "\nFix: " + finding.fix));
  }
  return out;
}

}  // namespace shardcheck
