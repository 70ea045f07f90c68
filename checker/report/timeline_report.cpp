// Each class of ranks is a process of the trace, and each of its streams a thread.
#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "checker/plan/rank_classes.hpp"
#include "checker/report/report.hpp"

namespace shardcheck {
namespace {

constexpr std::string_view timeline_start = R"({"otherData":{"writer":"shardcheck"},)";

// Stream 1 is that of `runtime.streams: 2`. Each later one has the calls of one group.
std::string stream_name(const Span& first, const Track& track) {
  if (first.stream < 2) return first.stream == 0 ? "compute" : "gradients";
  const std::string& call = track.calls.at(first.call);
  return "calls " + call.substr(call.find('('));
}

// There may be a million events, so they are written as they come.
class TimelineWriter {
 public:
  void add(const Result& result, bool names_case) {
    for (const Track& track : result.plan.estimate->tracks) {
      ++process_;
      const std::string ranks = class_name(track.ranks, result.mesh);
      add_name("process_name", 0, names_case ? text("{}: {}", title_of(result), ranks) : ranks);
      std::set<int> streams;
      for (const Span& span : track.spans) {
        if (streams.insert(span.stream).second)
          add_name("thread_name", span.stream, stream_name(span, track));
        add_span(span, track, result.plan.origins[span.origin]);
      }
    }
  }

  std::string finish() const {
    return text(R"({}"displayTimeUnit":"ms","traceEvents":[{}]}})", timeline_start, events_) + "\n";
  }

 private:
  void add_event(nlohmann::json event, int stream) {
    event["pid"] = process_;
    // Perfetto takes thread 0 for the idle task, and threads of one number for one thread.
    constexpr int most_streams = 1000;
    event["tid"] = process_ * most_streams + stream;
    events_ += (events_.empty() ? "\n" : ",\n") +
               event.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  }

  void add_name(const char* of, int stream, const std::string& name) {
    add_event({{"ph", "M"}, {"name", of}, {"args", {{"name", name}}}}, stream);
  }

  // In whole nanoseconds, so that rounding cannot make neighbours overlap.
  void add_span(const Span& span, const Track& track, const Origin& origin) {
    const double start = std::round(span.start * 1e9);
    const double end = std::round((span.start + span.seconds) * 1e9);
    nlohmann::json event{{"ph", "X"}, {"ts", start / 1e3}, {"dur", (end - start) / 1e3}};
    if (span.kind == Span::Kind::bubble) {
      event["name"] = event["cat"] = "bubble";
    } else {
      event["name"] = span.kind == Span::Kind::call ? track.calls.at(span.call)
                      : origin.op.empty()           ? "unlisted"
                                                    : origin.op;
      event["cat"] = to_string(origin.phase);
      event["args"]["for"] = origin.serves;
      if (span.microbatch >= 0) event["args"]["microbatch"] = span.microbatch;
    }
    add_event(std::move(event), span.stream);
  }

  std::string events_;
  int process_ = 0;
};

bool is_timeline_report(const std::string& path) {
  return start_of_file(path, timeline_start.size()) == timeline_start;
}

}  // namespace

const OutputFormat timeline_report_format{"a timeline", is_timeline_report};

std::string timeline_report(const std::vector<Result>& results) {
  const auto is_timed = [](const Result& result) { return result.plan.estimate.has_value(); };
  if (overall_status(results) == Status::pass && std::ranges::none_of(results, is_timed)) {
    throw InputError("--timeline needs a spec with `hardware`",
                     "add a line such as `hardware: h100`, or pass --set hardware=h100");
  }
  TimelineWriter writer;
  for (const Result& result : results) {
    if (is_timed(result)) writer.add(result, results.size() > 1);
  }
  return writer.finish();
}

}  // namespace shardcheck
