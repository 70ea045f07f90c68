#include <algorithm>
#include <array>

#include "checker/report/report.hpp"

namespace shardcheck {
namespace {

constexpr size_t width = 100;

// Indents each line. Prose is wrapped; lines that are indented already are quoted from elsewhere.
std::string paragraph(const std::string& words) {
  std::string out;
  for (std::string line : split(words, '\n')) {
    while (!line.starts_with(' ') && line.size() > width - 2 &&
           line.rfind(' ', width - 2) != std::string::npos) {
      const size_t space = line.rfind(' ', width - 2);
      out += "  " + line.substr(0, space) + "\n";
      line.erase(0, space + 1);
    }
    out += "  " + line + "\n";
  }
  return out;
}

std::string finding_text(const Finding& finding, std::string_view prefix = {}) {
  std::vector<std::string> context;
  if (finding.step && (finding.kind == FindingKind::value || finding.kind == FindingKind::replica))
    context.push_back(text("step {}", *finding.step));
  if (!finding.axis.empty() && !context.empty()) context.push_back("axis " + finding.axis);
  if (!finding.cause.empty()) context.push_back(finding.cause);
  std::string words = std::string(prefix) + finding.headline +
                      (context.empty() ? "" : " (" + join(context, ", ") + ")");
  // A job's code may be on another machine, and then there is no line to quote.
  if (finding.location) {
    words += finding.location.line_text().empty() && finding.remedy
                 ? text("\n  {}:{}", finding.location.file->path, finding.location.line())
                 : shown(finding.location);
  }
  for (const std::string& detail : finding.details) words += "\n" + detail;
  if (!finding.fix.empty()) words += "\nFix: " + finding.fix;
  // A job's finding counts ranks, in a detail of its own.
  if (finding.consequences > 0 && !finding.remedy) {
    words += text("\n{} {} because of it.", counted(finding.consequences, "later tensor"),
                  finding.consequences == 1 ? "differs" : "differ");
  }
  return "\n" + paragraph(words);
}

}  // namespace

std::string title_of(const Result& result) {
  std::string title = result.spec;
  for (const auto& [key, value] : result.settings) title += text(" {}={}", key, value);
  return title;
}

std::string verdict_text(const Result& result) {
  std::string out = text(
      "{}  {}",
      result.verdict.is_refused
          ? "REFUSED"
          : std::array{"PASS", "FAIL", "ERROR", "INCONCLUSIVE"}.at(size_t(result.verdict.status)),
      title_of(result));
  if (result.verdict.status == Status::error)
    return out + "\n" + result.verdict.error.value().report() + "\n";
  if (result.knows_ranks)
    out += text("   {}{}", result.mesh, result.backend == "sim" ? "" : " on " + result.backend);
  out += text("   {:.2f} s", result.seconds.total);
  if (result.verdict.failed_as_expected) out += "   (fails as expected)";
  out += "\n";
  if (result.verdict.error)
    out += paragraph(result.verdict.error->what() +
                     (result.verdict.error->hint.empty() ? "" : "\n" + result.verdict.error->hint));
  for (const std::string& note : result.verdict.notes) out += paragraph("note: " + note);
  const size_t shown = std::min(result.verdict.findings.size(),
                                result.verdict.failed_as_expected ? 1 : most_listed_findings);
  for (size_t i = 0; i < shown; ++i) out += finding_text(result.verdict.findings[i]);
  if (shown < result.verdict.findings.size() && !result.verdict.failed_as_expected) {
    out += "\n" +
           paragraph(text("The JSON report has {} more.", result.verdict.findings.size() - shown));
  }
  for (const Finding& warning : result.verdict.warnings) out += finding_text(warning, "warning: ");
  return result.verdict.findings.empty() && result.verdict.warnings.empty() ? out : out + "\n";
}

std::string summary_text(const std::vector<Result>& results) {
  std::vector<std::string> parts;
  const auto refused =
      std::ranges::count_if(results, [](const Result& one) { return one.verdict.is_refused; });
  for (const auto& [status, word] : {std::pair(Status::pass, "passed"),
                                     {Status::fail, "failed"},
                                     {Status::error, "with bad input"},
                                     {Status::inconclusive, "inconclusive"}}) {
    const auto count = std::ranges::count(results, status, status_of) -
                       (status == Status::inconclusive ? refused : 0);
    if (count > 0) parts.push_back(text("{} {}", count, word));
  }
  if (refused > 0) parts.push_back(text("{} refused", refused));
  return join(parts, ", ") + "\n";
}

}  // namespace shardcheck
