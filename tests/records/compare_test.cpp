#include <boost/test/unit_test.hpp>
#include <cmath>
#include <filesystem>

#include "checker/commands/compare.hpp"
#include "core/base/files.hpp"
#include "core/comm/record/record.hpp"
#include "core/tensor/elements.hpp"
#include "sim/simulator.hpp"
#include "tests/support/program.hpp"
#include "tests/support/specs.hpp"

using namespace shardcheck;
using namespace shardcheck::testing;

namespace {

constexpr const char* mlp = R"yaml(
mesh: [dp: 2, tp: 2]
inputs: {x: "normal([8, 4])"}
params: {w1: "normal([4, 6])", w2: "normal([6, 4])"}
model:
  - h: gelu(x @ w1)
  - y: h @ w2
  - loss: mean(y * y)
place: {x: {dp: shard(0)}, w1: {tp: shard(1)}, w2: {tp: shard(0)}}
train: {optimizer: adam(lr=0.01), steps: 2}
)yaml";

Result compare(const std::string& first, const std::string& second, bool common_only = false) {
  EigenSimulator simulator;
  return compare_paths(first, second, {simulator, {}, common_only});
}

Finding cause(const Result& result, FindingKind kind) {
  BOOST_TEST_REQUIRE(result.verdict.status == Status::fail, words_of(result));
  BOOST_TEST(result.verdict.findings[0].kind == kind, words_of(result));
  return result.verdict.findings[0];
}

struct Recorded {
  Recorded() { record_to(good, {}); }

  void record_to(const std::string& path, std::vector<std::string> more) const {
    more.insert(more.begin(), {"run", spec, "--record", path});
    BOOST_TEST_REQUIRE(run_program(more).status == 0);
  }

  template <class Change>
  std::string changed(const Change& change) const {
    Record record = read_record(good);
    change(record);
    write_record(folder.path("changed"), record);
    return folder.path("changed");
  }

  std::string with_piece_doubled(const std::string& name, const std::vector<int>& ranks) const {
    return changed([&](Record& record) {
      for (const int rank : ranks) {
        Tensor& piece =
            std::ranges::find(record.ranks[rank].pieces, parse_tensor_id(name), &RecordedPiece::id)
                ->values;
        std::vector<double> values = values_of<double>(piece);
        for (double& value : values) value *= 2;
        piece = tensor_of(piece.type(), values);
      }
    });
  }

  ScratchFolder folder;
  std::string spec = folder.write("mlp.yaml", mlp);
  std::string good = folder.path("good");
};

// A record as another program writes it, from the format's page alone.
struct Foreign {
  std::string write(const std::string& name, int rank, const std::string& header,
                    const std::string& events, const std::vector<double>& values = {}) const {
    folder.write(text("{}/rank-{}.jsonl", name, rank),
                 text(R"({{"format": "shardcheck record", "version": 1, "rank": {}, {}}})"
                      "\n{}\n{}\n",
                      rank, header, events, R"({"event": "end"})"));
    if (!values.empty()) {
      write_safetensors(rank_file(folder.path(name), rank, ".safetensors"),
                        {{{"g", tensor_of({DType::float64, {int64_t(values.size())}}, values)}}});
    }
    return folder.path(name);
  }

  ScratchFolder folder;
};

constexpr const char* gradient = R"j({"event": "tensor", "name": "grad(w)", "key": "g"})j";
constexpr const char* sharded_gradient =
    R"j({"event": "tensor", "name": "grad(w)", "key": "g", "shape": [3], "placement": {"world": "shard(0)"}})j";

}  // namespace

BOOST_FIXTURE_TEST_CASE(a_record_passes_against_its_spec_itself_and_another_mesh, Recorded) {
  CHECK_PASSES(compare(spec, good));
  CHECK_PASSES(compare(good, good));
  record_to(folder.path("one"), {"--set", "mesh.dp=1", "--set", "mesh.tp=1"});
  CHECK_PASSES(compare(folder.path("one"), good));
  CHECK_PASSES(compare(good, folder.path("one")));
  // A step has an all_reduce of y and one for each of two gradients, on each of four ranks.
  CHECK_CONTAINS(words_of(compare(spec, good)), "and 24 calls");
}

BOOST_FIXTURE_TEST_CASE(a_spec_runs_on_the_data_of_the_record, Recorded) {
  record_to(folder.path("other"), {"--set", "seed=5"});
  CHECK_PASSES(compare(spec, folder.path("other")));
  BOOST_TEST(cause(compare(good, folder.path("other")), FindingKind::value).step.value() == 0);
}

BOOST_FIXTURE_TEST_CASE(a_dropped_added_or_swapped_call_is_a_sequence_finding, Recorded) {
  using Calls = std::vector<RecordedCall>;
  const std::vector<std::pair<const char*, void (*)(Calls&)>> edits{
      {"lacks a call", [](Calls& calls) { calls.erase(calls.begin()); }},
      {"lacks a call", [](Calls& calls) { calls.pop_back(); }},
      {"an extra call", [](Calls& calls) { calls.insert(calls.begin(), RecordedCall(calls[1])); }},
      {"opposite order", [](Calls& calls) { std::swap(calls[0], calls[1]); }},
      {"another type", [](Calls& calls) { calls[0].terms.dtype = DType::float32; }}};
  for (const auto& edit : edits) {
    const std::string path = changed([&](Record& record) { edit.second(record.ranks[2].calls); });
    for (const std::string& standard : {spec, good}) {
      const Finding finding = cause(compare(standard, path), FindingKind::sequence);
      CHECK_CONTAINS(finding.message(), edit.first);
      BOOST_TEST(finding.ranks == std::vector{2});
    }
  }
}

BOOST_FIXTURE_TEST_CASE(a_changed_piece_is_a_value_or_replica_finding, Recorded) {
  for (const std::string& standard : {spec, good}) {
    const Finding value =
        cause(compare(standard, with_piece_doubled("h", {3})), FindingKind::value);
    BOOST_TEST(to_string(value.tensor) == "h");
    BOOST_TEST(value.ranks == std::vector{3});
    BOOST_TEST(value.location.line() == 6);
    const Finding replica =
        cause(compare(standard, with_piece_doubled("grad(w1)", {3})), FindingKind::replica);
    BOOST_TEST(replica.axis == "dp");
    BOOST_TEST(replica.ranks == std::vector{3});
    BOOST_TEST(
        cause(compare(standard, with_piece_doubled("grad(w1)", {0, 1, 2, 3})), FindingKind::value)
            .factor.value_or(0) == 2);
  }
  cause(compare(with_piece_doubled("grad(w1)", {3}), good), FindingKind::replica);
}

BOOST_FIXTURE_TEST_CASE(a_record_cut_short_anywhere_is_inconclusive, Recorded) {
  for (const char* ending : {".jsonl", ".safetensors"}) {
    const std::string path = rank_file(good, 1, ending);
    const std::string whole = read_file(path, SIZE_MAX);
    for (size_t length = 0; length + 1 < whole.size(); length += 1 + whole.size() / 23) {
      write_file(path, whole.substr(0, length));
      const Result result = compare(spec, good);
      BOOST_TEST(result.verdict.status == Status::inconclusive, words_of(result));
      CHECK_CONTAINS(words_of(result), "cut short, on rank 1");
    }
    std::filesystem::remove(path);
    BOOST_TEST(run_program({"compare", spec, good}).status == 3);
    write_file(path, whole);
  }
}

BOOST_AUTO_TEST_CASE(records_of_pipelines_rings_and_narrow_types_pass_against_their_specs) {
  const ScratchFolder folder;
  for (const char* spec : {"specs/models/llama-4d.yaml", "specs/models/ring-attention.yaml",
                           "specs/features/mixed-precision.yaml",
                           "specs/bugs/updated-slices-not-gathered/fixed.yaml"}) {
    std::vector<std::string> sets;
    const std::vector<Settings> cases = sweep_cases(load_document(source_path(spec)), {});
    for (const Setting& setting : cases.back())
      sets.insert(sets.end(), {"--set", text("{}={}", setting.key, setting.value)});
    for (std::vector<std::string> words :
         {std::vector<std::string>{"run", spec, "--record", folder.path("r")},
          std::vector<std::string>{"compare", spec, folder.path("r")}}) {
      words.insert(words.end(), sets.begin(), sets.end());
      const Outcome outcome = run_program(words);
      BOOST_TEST(outcome.status == 0, outcome.out + outcome.err);
    }
    CHECK_PASSES(compare(folder.path("r"), folder.path("r")));
  }
}

BOOST_FIXTURE_TEST_CASE(a_gradient_that_was_not_summed_is_diagnosed_without_a_spec, Foreign) {
  const std::string one = write("one", 0, R"("world": 1)", gradient, {3, 7, 11});
  write("two", 0, R"("world": 2, "mesh": [["tp", 2]])", gradient, {1, 3, 5});
  const std::string two =
      write("two", 1, R"("world": 2, "mesh": [["tp", 2]])", gradient, {2, 4, 6});
  const Finding finding = cause(compare(one, two), FindingKind::replica);
  BOOST_TEST(to_string(finding.tensor) == "grad(w)");
  CHECK_CONTAINS(finding.message(), "Summed over tp, it equals the reference");
}

BOOST_FIXTURE_TEST_CASE(some_ranks_are_enough_only_if_the_record_says_so, Foreign) {
  const std::string one = write("one", 0, R"("world": 1)", gradient, {3, 7, 11});
  const std::string partial = R"("world": 2, "partial": true)";
  CHECK_PASSES(compare(one, write("a", 1, partial, sharded_gradient, {11})));
  BOOST_TEST(cause(compare(one, write("b", 1, partial, sharded_gradient, {7})), FindingKind::value)
                 .ranks == std::vector{1});
  CHECK_CONTAINS(
      cause(compare(one, write("c", 1, partial, sharded_gradient, {7, 11})), FindingKind::value)
          .message(),
      "do not make a tensor of shape [3]");
  BOOST_TEST(compare(one, write("d", 1, R"("world": 2)", sharded_gradient, {11})).verdict.status ==
             Status::inconclusive);
}

BOOST_FIXTURE_TEST_CASE(batches_and_waits_are_compared_but_not_the_order_in_a_batch, Foreign) {
  const std::string send =
      R"({"event": "call", "op": "send", "peer": 5, "dtype": "torch.int32", "count": 4, "id": 1, "file": "ring.py", "line": 9})"
      "\n";
  const std::string recv =
      R"({"event": "call", "op": "recv", "peer": 7, "dtype": "int32", "count": 4, "id": 2})"
      "\n";
  const auto batch = [](const std::string& calls) {
    return "{\"event\": \"begin_batch\"}\n" + calls + "{\"event\": \"end_batch\"}\n";
  };
  const std::string wait = "{\"event\": \"wait\", \"id\": 1}\n";
  const std::string header = R"("world": 8, "partial": true)";
  const std::string ring = write("ring", 6, header, batch(send + recv) + wait);
  CHECK_PASSES(compare(ring, write("turned", 6, header, batch(recv + send) + wait)));
  const Finding alone =
      cause(compare(ring, write("alone", 6, header, send + recv + wait)), FindingKind::sequence);
  BOOST_TEST(to_string(alone.location) == "ring.py:9:1");
  CHECK_CONTAINS(
      cause(compare(ring, write("lost", 6, header, batch(send + recv))), FindingKind::sequence)
          .message(),
      "never waits");
  BOOST_TEST(compare(ring, write("elsewhere", 0, header, "")).verdict.status ==
             Status::inconclusive);
}

BOOST_FIXTURE_TEST_CASE(a_damaged_line_is_refused_with_its_number_and_cause, Foreign) {
  const std::vector<std::pair<const char*, const char*>> mistakes{
      {"{oops", "no JSON object"},
      {R"({"event": "cal"})", "no event `cal`"},
      {R"({"event": "step", "step": 2})", "must be step 0"},
      {R"({"event": "wait", "id": 3})", "no earlier call"},
      {R"({"event": "call", "op": "all_reduce", "dtype": "float32"})", "`count` is missing"},
      {R"({"event": "call", "op": "barrier", "group": [0, 2]})", "from 0 to 1, not 2"},
      {R"({"event": "call", "op": "barrier", "group": "tp"})", "names the group `tp`"},
      {R"({"event": "tensor", "name": "x", "key": "h"})", "no key `h`"},
      {R"j({"event": "tensor", "name": "x", "key": "g", "placement": {"world": "shard(1)"}})j",
       "no placement of a tensor with 1 dim"}};
  for (const auto& [line, says] : mistakes) {
    const std::string path = write("bad", 0, R"("world": 2)", line, {1});
    const Result result = compare(path, path);
    BOOST_TEST(result.verdict.status == Status::error);
    CHECK_CONTAINS(words_of(result), "rank-0.jsonl:2:");
    CHECK_CONTAINS(words_of(result), says);
  }
  folder.write("new/rank-0.jsonl", R"({"format": "shardcheck record", "version": 2})");
  CHECK_CONTAINS(words_of(compare(folder.path("new"), folder.path("new"))), "of version 2");
}

BOOST_FIXTURE_TEST_CASE(plain_files_are_compared_by_key, Recorded) {
  const auto file = [&](const char* name, const std::map<std::string, double>& values) {
    TensorFile contents;
    for (const auto& [key, value] : values)
      contents.tensors[key] = tensor_of<double>({DType::float64, {2}}, {value, 2 * value});
    write_safetensors(folder.path(name), contents);
    return folder.path(name);
  };
  const std::string both = file("both", {{"a", 1}, {"b", 2}});
  const std::string wrong = file("wrong", {{"a", 1}, {"b", 6}});
  CHECK_PASSES(compare(both, both));
  BOOST_TEST(cause(compare(both, wrong), FindingKind::value).factor.value_or(0) == 3);
  BOOST_TEST(run_program({"compare", both, wrong, "--rtol", "2.5"}).status == 0);
  BOOST_TEST(compare(both, file("half", {{"a", 1}})).verdict.status == Status::inconclusive);
  CHECK_PASSES(compare(both, folder.path("half"), true));
  BOOST_TEST(compare(both, file("other", {{"c", 1}}), true).verdict.status == Status::inconclusive);

  const std::string npy = source_path("specs/functions/values.npy");
  CHECK_PASSES(compare(npy, npy));
  cause(compare(npy, folder.path("half")), FindingKind::value);

  const std::string saved = folder.path("saved.safetensors");
  BOOST_TEST_REQUIRE(run_program({"run", spec, "--save", saved}).status == 0);
  CHECK_PASSES(compare(spec, saved));
  CHECK_PASSES(compare(saved, good));
}

BOOST_FIXTURE_TEST_CASE(one_infinite_gradient_does_not_excuse_the_others, Foreign) {
  const auto record_with = [&](const std::string& name, double value) {
    write(name, 0, R"("world": 1)",
          R"j({"event": "tensor", "name": "grad(v)", "key": "inf"})j" + text("\n{}", gradient));
    write_safetensors(rank_file(folder.path(name), 0, ".safetensors"),
                      {{{"inf", constant_tensor({DType::float64, {1}}, HUGE_VAL)},
                        {"g", constant_tensor({DType::float64, {1}}, value)}}});
    return folder.path(name);
  };
  const Result result = compare(record_with("a", 1), record_with("b", 2));
  BOOST_TEST(std::ranges::count(result.verdict.findings, gradient_of("w"), &Finding::tensor) == 1,
             words_of(result));
}

BOOST_FIXTURE_TEST_CASE(a_piece_with_fewer_dims_than_its_tensor_is_no_pass_and_no_crash, Foreign) {
  write("a", 0, R"("world": 1)", gradient);
  write_safetensors(rank_file(folder.path("a"), 0, ".safetensors"),
                    {{{"g", constant_tensor({DType::float64, {2, 3}}, 1)}}});
  for (const int rank : {0, 1}) {
    write(
        "b", rank, R"("world": 2)",
        R"j({"event": "tensor", "name": "grad(w)", "key": "g", "shape": [2, 3], "placement": {"world": "unknown"}})j");
    write_safetensors(rank_file(folder.path("b"), rank, ".safetensors"),
                      {{{"g", constant_tensor({DType::float64, {}}, 1)}}});
  }
  const Outcome outcome = run_program({"compare", folder.path("a"), folder.path("b")});
  BOOST_TEST((outcome.status >= 1 && outcome.status <= 3), outcome.status);
}
