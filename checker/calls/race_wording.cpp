#include "checker/calls/race_wording.hpp"

#include "core/base/text.hpp"

namespace shardcheck::traces {
namespace {

// One of the two sides of a race, in words.
struct Racer {
  std::string name;    // "div_"
  std::string op;      // "div_ (train.py:24)"
  std::string stream;  // "the default stream"
  std::string verb;    // "write"
};

Racer racer_of(const Timeline::Op& op, bool writes, const Timeline& timeline) {
  const std::string& name = timeline.op_names[op.name];
  const std::string& stream = timeline.streams[op.stream];
  const SourceLine& source = timeline.lines[op.line];
  return {.name = name,
          .op = source.file.empty() ? name : text("{} ({}:{})", name, source.file, source.line),
          .stream = stream == default_stream ? "the default stream"
                    : stream == host_stream  ? "the host"
                                             : stream,
          .verb = writes ? "write" : "read"};
}

Finding race_words(RaceCause cause, const Racer& first, const Racer& second) {
  const std::string both = text("{} {}s it on {}, and {} {}s it on {}.", first.op, first.verb,
                                first.stream, second.op, second.verb, second.stream);
  Finding finding{FindingKind::race};
  switch (cause) {
    case RaceCause::missing_wait:
      finding.cause = "missing-wait";
      finding.headline = text("a buffer of {} is used before the call's wait", first.name);
      finding.details = {text("The asynchronous {} may still {} the buffer when {} {}s it.",
                              first.op, first.verb, second.op, second.verb)};
      finding.fix =
          "Keep the handle that the call returns, and call its `wait()` before that use, on the "
          "stream of that use.";
      break;
    case RaceCause::unordered:
      finding.cause = "unordered-streams";
      finding.headline = "two streams use a buffer with no order between them";
      finding.details = {both};
      finding.fix = text(
          "Make {} wait for {} between the two, with `wait_stream`, or with an event that is "
          "recorded after the first.",
          second.stream, first.stream);
      break;
    case RaceCause::unfinished_copy:
      finding.cause = "unfinished-copy";
      finding.headline = "the host uses pinned memory before its non-blocking copy is over";
      finding.details = {both};
      finding.fix =
          "Record an event after the copy, and call its `synchronize()` before the host's use. Or "
          "copy without `non_blocking=True`.";
      break;
    case RaceCause::freed_in_use:
      finding.cause = "freed-in-use";
      finding.headline = "a tensor is freed while another stream may still use it";
      finding.details = {
          text("{} {}s it on {}. It was allocated on {}, which gets its memory back at once, so "
               "{} may overwrite it there.",
               first.op, first.verb, first.stream, second.stream, second.op)};
      finding.fix = text(
          "Call `record_stream` on the tensor with {}. Or make {} wait for {} before it allocates "
          "again.",
          first.stream, second.stream, first.stream);
      break;
    case RaceCause::allocated_in_use:
      finding.cause = "allocated-in-use";
      finding.headline = "a stream writes new memory that another stream may still use";
      finding.details = {
          text("{} allocates it on {}, which may still have work for the tensor that held this "
               "memory before. {} writes it on {}.",
               first.op, first.stream, second.op, second.stream)};
      finding.fix = text("Allocate it on {0}, or make {0} wait for {1} after the allocation.",
                         second.stream, first.stream);
      break;
  }
  return finding;
}

}  // namespace

SourceLine line_to_change(const Race& race, const Timeline& timeline) {
  const SourceLine& earlier = timeline.lines[race.earlier->op.line];
  const SourceLine& later = timeline.lines[race.later.line];
  const bool blames_call = race.cause == RaceCause::missing_wait && !earlier.file.empty();
  return blames_call || later.file.empty() ? earlier : later;
}

Finding finding_of(const Race& race, const Timeline& timeline) {
  Finding finding =
      race_words(race.cause, racer_of(race.earlier->op, race.earlier->writes, timeline),
                 racer_of(race.later, race.later_writes, timeline));
  finding.location = locate(line_to_change(race, timeline));
  for (const SourceLine& source :
       {timeline.lines[race.earlier->op.line], timeline.lines[race.later.line]}) {
    if (!source.library.empty()) finding.details.push_back(library_sentence(source));
  }
  finding.step = race.later.step;
  return finding;
}

}  // namespace shardcheck::traces
