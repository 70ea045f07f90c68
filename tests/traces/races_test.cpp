#include <boost/test/unit_test.hpp>
#include <random>
#include <set>

#include "checker/commands/trace_paths.hpp"
#include "core/comm/record/footprint.hpp"
#include "tests/support/program.hpp"
#include "tests/traces/jobs.hpp"

using namespace shardcheck;
using namespace shardcheck::testing;

namespace {

// Writes a rank's timeline. Each entry's time is its number, and an op's line of code is that too.
class TimelineText {
 public:
  TimelineText& reads(const std::string& stream, const std::string& more = R"("bytes": 16)") {
    return add_op("access", stream, R"("buffer": 1, )" + more);
  }
  TimelineText& writes(const std::string& stream, const std::string& more = R"("bytes": 16)") {
    return reads(stream, R"("writes": true, )" + more);
  }
  TimelineText& records(const std::string& stream) { return add("record_event", stream, ++time_); }
  TimelineText& waits(const std::string& stream, int event) {
    ++time_;
    return add("wait_event", stream, event);
  }
  TimelineText& waits_for(const std::string& stream, const std::string& other) {
    records(other);
    return waits(stream, time_);
  }
  TimelineText& frees(const std::string& stream, const std::string& recorded = {}) {
    return add("free", stream, ++time_, text(R"(, "buffer": 1, "recorded": [{}])", recorded));
  }
  TimelineText& reuses(const std::string& stream) { return add_op("reuse", stream, R"("x": 0)"); }

  Result traced() const {
    // A record with no call between ranks cannot pass, so there is a second rank and a barrier.
    const ScratchFolder folder;
    for (const int rank : {0, 1}) {
      const std::string header =
          text(R"({{"format": "shardcheck record", "version": 1, "rank": {}, "world": 2}})", rank);
      folder.write(text("rank-{}.jsonl", rank), header + "\n" + (rank == 0 ? lines_ : "") +
                                                    R"({"event": "call", "op": "barrier"})" +
                                                    "\n{\"event\": \"end\"}\n");
    }
    return trace_paths({folder.path("")}, {}, {});
  }

  // "pass", or each finding's cause and line.
  std::string races() const {
    std::vector<std::string> all;
    const Result result = traced();
    for (const Finding& finding : result.verdict.findings)
      all.push_back(text("{} at {}", finding.cause, finding.location.line()));
    return all.empty() ? verdict_of(result) : join(all, ", ");
  }

 private:
  TimelineText& add(const std::string& event, const std::string& stream, int time,
                    const std::string& more = {}) {
    lines_ += text(R"({{"event": "{}", "stream": "{}", "time": {}{}}})", event, stream, time, more);
    lines_ += "\n";
    return *this;
  }
  TimelineText& add_op(const std::string& event, const std::string& stream,
                       const std::string& more) {
    ++time_;
    return add(event, stream, time_, text(R"(, "file": "job.py", "line": {}, {})", time_, more));
  }

  std::string lines_;
  int time_ = 0;
};

std::set<int64_t> bytes_of(const Footprint& footprint) {
  std::set<int64_t> bytes;
  for (int64_t i = 0; i < footprint.bytes; ++i) bytes.insert(footprint.offset + i);
  for (const Footprint::Repeat& repeat : footprint.repeats) {
    const std::set<int64_t> row = bytes;
    for (int64_t i = 1; i < repeat.count; ++i) {
      for (const int64_t byte : row) bytes.insert(byte + i * repeat.stride);
    }
  }
  return bytes;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(races)

BOOST_AUTO_TEST_CASE(a_race_needs_two_streams_a_write_and_a_shared_byte) {
  BOOST_TEST(TimelineText().writes("a").reads("b").races() == "unordered-streams at 2");
  BOOST_TEST(TimelineText().reads("a").writes("b").races() == "unordered-streams at 2");
  BOOST_TEST(TimelineText().writes("a").writes("a").races() == "pass");
  BOOST_TEST(TimelineText().reads("a").reads("b").races() == "pass");
  BOOST_TEST(TimelineText().writes("a").writes("b", R"("offset": 16, "bytes": 4)").races() ==
             "pass");
  // A later read does not make the stream's write forgotten.
  BOOST_TEST(TimelineText().writes("a").reads("a").reads("b").races() == "unordered-streams at 3");
}

BOOST_AUTO_TEST_CASE(an_event_orders_only_the_work_before_it) {
  BOOST_TEST(TimelineText().writes("a").waits_for("b", "a").reads("b").races() == "pass");
  BOOST_TEST(TimelineText().records("a").writes("a").waits("b", 1).reads("b").races() ==
             "unordered-streams at 4");
  BOOST_TEST(TimelineText().writes("a").waits_for("a", "b").reads("b").races() ==
             "unordered-streams at 4");
  BOOST_TEST(TimelineText().writes("a").waits("b", 99).reads("b").races() ==
             "unordered-streams at 3");
}

BOOST_AUTO_TEST_CASE(order_passes_through_streams_and_through_the_host) {
  BOOST_TEST(
      TimelineText().writes("a").waits_for("b", "a").waits_for("c", "b").reads("c").races() ==
      "pass");
  BOOST_TEST(TimelineText().writes("a").waits_for("host", "a").reads("b").races() == "pass");
  BOOST_TEST(TimelineText().writes("host").reads("a").races() == "pass");
  BOOST_TEST(TimelineText().reads("a").writes("host").races() == "unfinished-copy at 2");
}

BOOST_AUTO_TEST_CASE(a_missing_wait_is_one_finding_at_the_call_and_names_the_use) {
  const Result result = TimelineText()
                            .writes("nccl", R"("bytes": 16, "kind": "call", "op": "all_reduce")")
                            .reads("default")
                            .writes("default")
                            .traced();
  CHECK_VERDICT(result, "race 0");
  BOOST_TEST_REQUIRE(result.verdict.findings.size() == 1);
  const Finding& finding = result.verdict.findings[0];
  BOOST_TEST(finding.cause == "missing-wait");
  BOOST_TEST(finding.location.line() == 1);
  BOOST_TEST(finding.message().find("job.py:2") != std::string::npos);
}

BOOST_AUTO_TEST_CASE(freed_memory_races_only_once_its_stream_reuses_it_too_soon) {
  const auto used = [] { return TimelineText().writes("a").waits_for("b", "a").reads("b"); };
  BOOST_TEST(used().frees("a").reuses("a").races() == "freed-in-use at 6");
  BOOST_TEST(used().frees("a").reuses("b").races() == "pass");
  BOOST_TEST(used().frees("a").waits_for("a", "b").reuses("a").races() == "pass");
  BOOST_TEST(used().frees("a", R"("b")").reuses("a").races() == "pass");
  BOOST_TEST(used().frees("a", R"("c")").reuses("a").races() == "freed-in-use at 6");
}

BOOST_AUTO_TEST_CASE(footprints_overlap_just_if_they_share_a_byte) {
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): every run draws the same.
  const auto draw = [&] {
    const auto below = [&](unsigned limit) { return int64_t(random() % limit); };
    Footprint footprint{below(40), below(4)};
    for (int64_t dims = below(3); dims > 0; --dims)
      footprint.repeats.push_back({1 + below(4), 1 + below(20)});
    return footprint;
  };
  for (int trial = 0; trial < 2000; ++trial) {
    const Footprint a = draw(), b = draw();
    const std::set<int64_t> of_a = bytes_of(a);
    const bool shares =
        std::ranges::any_of(bytes_of(b), [&](auto at) { return of_a.contains(at); });
    BOOST_TEST_REQUIRE(overlap(a, b) == shares, "trial " << trial);
  }
}

BOOST_AUTO_TEST_CASE(a_damaged_access_is_refused_with_its_line) {
  for (const char* damage :
       {R"("bytes": -1)", R"("bytes": 1, "repeats": [[2, 0]])",
        R"("bytes": 1, "repeats": [[4294967296, 4294967296]])", R"("bytes": 1, "kind": "guess")"}) {
    const std::string report =
        TimelineText().reads("a", damage).traced().verdict.error.value().report();
    BOOST_TEST(report.find("rank-0.jsonl:2") != std::string::npos, damage);
  }
}

BOOST_AUTO_TEST_SUITE_END()
