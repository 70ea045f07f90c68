#include <boost/test/unit_test.hpp>

#include "compiler/syntax/limits.hpp"
#include "tests/support/program.hpp"
#include "tests/support/specs.hpp"

namespace shardcheck::testing {
BOOST_AUTO_TEST_SUITE(reading_tests)

namespace {

const std::string plain = R"yaml(about: "Größe"
vars: {n: 1_000 // 250}
mesh: [tp: 2]
params:
  w: normal([n, 6])
model:
  - y: relu(w) @ w.T
  - loss: sum(y)
place:
  w: {tp: shard(1)}
)yaml";

std::string replaced(std::string whole, const std::string& from, const std::string& to) {
  for (size_t at = whole.find(from); at != std::string::npos; at = whole.find(from, at + to.size()))
    whole.replace(at, from.size(), to);
  return whole;
}

std::string in_utf16(const std::string& ascii, bool big_endian) {
  std::string bytes = big_endian ? "\xFE\xFF" : "\xFF\xFE";
  for (const char letter : ascii)
    bytes += big_endian ? std::string{'\0', letter} : std::string{letter, '\0'};
  return bytes;
}

std::string repeated(const std::string& part, int times) {
  std::string whole;
  for (int i = 0; i < times; ++i) whole += part;
  return whole;
}

// The words of the error, which must be on that line.
std::string error_on(int line, const std::string& yaml, const Sets& sets = {}) {
  const Result result = run_spec(yaml, sets);
  BOOST_TEST_REQUIRE(result.verdict.status == Status::error, yaml.substr(0, 400)
                                                                 << words_of(result));
  BOOST_TEST(result.verdict.error.value().location.line() == line, words_of(result));
  return words_of(result);
}

std::string error_in_step(const std::string& expression) {
  return error_on(7, replaced(plain, "relu(w) @ w.T", expression));
}

}  // namespace

BOOST_AUTO_TEST_CASE(every_way_to_save_or_spell_a_spec_means_the_same) {
  const std::vector<double> loss = values_in(saved_tensors(plain), "0/loss");
  const std::string ascii = replaced(plain, "Größe", "size");
  for (
      const std::string& variant : std::vector<std::string>{
          "\xEF\xBB\xBF" + plain, replaced(plain, "\n", "\r\n"), replaced(plain, "\n", "\r"),
          in_utf16(ascii, false), in_utf16(replaced(ascii, "\n", "\r\n"), true),
          "---\n" + plain + "...\n", replaced(plain, "[tp: 2]", "{tp: 2}"),
          replaced(plain, "[tp: 2]", "\n- tp: '2'"), replaced(plain, "shard(1)", "Shard(dim=-1)"),
          replaced(plain, "{tp: shard(1)}", "[None, tp]"),
          replaced(plain, "relu(w) @ w.T", ">\n      torch.matmul(F.relu(w),\n      w.T,)"),
          replaced(plain, "{tp: shard(1)}", "{<<: &cut {tp: shard(1)}}"),
          R"json({"place": {"w": [null, "tp"]}, "mesh": [{"tp": 2}], "params": {"w": "normal([4, 6])"},
                   "model": [{"y": "relu(w) @ w.T"}, {"loss": "sum(y)"}]})json"}) {
    BOOST_TEST(values_in(saved_tensors(variant), "0/loss") == loss, variant);
    BOOST_TEST(placement_of(plan_spec(variant), "y") == "{tp: partial(sum)}", variant);
  }
}

BOOST_AUTO_TEST_CASE(a_misspelt_name_gets_its_correction) {
  CHECK_CONTAINS(error_on(4, replaced(plain, "params", "parms")), "`params`");
  CHECK_CONTAINS(error_in_step("rellu(w)"), "`relu`");
  CHECK_CONTAINS(error_in_step("softmax(w, dimm=1)"), "`dim`");
  CHECK_CONTAINS(error_on(10, replaced(plain, "shard(1)", "shrad(1)")), "did you mean `shard`");
  CHECK_CONTAINS(error_on(11, plain + "dtype: flaot32\n"), "did you mean `float32`");
}

BOOST_AUTO_TEST_CASE(what_is_offered_for_a_method_or_a_function_of_pytorch_can_be_pasted_in) {
  for (const auto& [written, offered] : {std::pair("w.float()", "cast(w, float32)"),
                                         {"w.long()", "cast(w, int64)"},
                                         {"w.t()", "w.T"},
                                         {"w.contiguous()", "w"},
                                         {"relu(w).half()", "cast(x, float16)"},
                                         {"leaky_relu(w)", "where(x > 0, x, 0.01 * x)"},
                                         {"w.reciprocal()", "1 / w"}}) {
    CHECK_CONTAINS(error_in_step(written), text("write {}\n", offered));
    CHECK_PASSES(
        run_spec(replaced(plain, "- y: relu(w) @ w.T", text("- x: w\n  - y: {}", offered))));
  }
  CHECK_CONTAINS(error_in_step("w.sum(0)"), "write sum(w, ...)");
  CHECK_CONTAINS(error_in_step("w.view(-1)"), "write reshape(w, ...)");
  CHECK_CONTAINS(error_in_step("w.tolist()"), "no function `tolist`");
}

BOOST_AUTO_TEST_CASE(a_function_that_only_pytorch_has_is_no_misspelling) {
  for (const char* name : {"sinh", "msort", "renorm", "tan", "cosh", "exp2", "relu6", "conv3d",
                           "cummax", "elu", "isend"}) {
    const std::string words = error_in_step(text("{}(w)", name));
    CHECK_CONTAINS(words, text("PyTorch's `{}` is not supported", name));
    BOOST_TEST(words.find("did you mean") == std::string::npos, words);
  }
}

BOOST_AUTO_TEST_CASE(a_size_cannot_depend_on_data) {
  for (const char* step : {"reshape(w, argmax(w))", "zeros([argmax(w)])", "w[:argmax(w)]",
                           "topk(w, argmax(w))", "split(w, argmax(w, 0))"})
    CHECK_CONTAINS(error_in_step(step), "cannot depend on data");
  const std::string block =
      "\n      local:\n        - a: all_to_all(w, tp, 0, 0, send_sizes=[2, 2], "
      "recv_sizes=argmax(w, 0))";
  CHECK_CONTAINS(error_on(9, replaced(plain, "relu(w) @ w.T", block)), "need `at_most`");
}

BOOST_AUTO_TEST_CASE(an_error_points_at_its_column) {
  CHECK_CONTAINS(error_in_step("relu(w) + exp(missing)"), "spec.yaml:7:22: error:");
  CHECK_CONTAINS(error_in_step("w @ w"), "[4, 6]");
}

BOOST_AUTO_TEST_CASE(what_yaml_needs_quoted_is_shown_quoted) {
  CHECK_CONTAINS(error_on(10, replaced(plain, "  w: {tp", "  *.w: {tp")), "\"*.w\"");
  CHECK_CONTAINS(error_on(4, replaced(plain, "\n  w: normal([n, 6])", " {w: normal([n, 6])}")),
                 "\"normal([n, 6])\"");
}

BOOST_AUTO_TEST_CASE(nothing_is_guessed) {
  CHECK_CONTAINS(error_on(11, plain + "mesh: [dp: 2]\n"), "is repeated");
  CHECK_CONTAINS(error_on(8, replaced(plain, "- loss", "- y")), "`y`");
  CHECK_CONTAINS(error_on(11, plain + "  nothing.*: {tp: replicate}\n"), "matches no");
  CHECK_CONTAINS(error_on(3, replaced(plain, "[tp: 2]", "{tp: 2, dp: 2}")), "order");
  CHECK_CONTAINS(error_on(11, plain + "version: 2\n"), "not version 2");
  CHECK_CONTAINS(error_in_step("embedding(tensor([4]), w)"), "out of range");
  CHECK_CONTAINS(error_in_step("all_reduce(w, tp)"), "local");
  BOOST_TEST(run_spec(plain + "---\nseed: 1\n").verdict.status == Status::error);
}

BOOST_AUTO_TEST_CASE(a_gradient_through_a_call_needs_its_backward) {
  const std::string words = error_on(
      9,
      replaced(plain, "relu(w) @ w.T", "\n      local:\n        - all: all_reduce(w @ w.T, tp)") +
          "train: {}\n");
  CHECK_CONTAINS(words, "all_reduce(w @ w.T, tp, backward=identity)");
  CHECK_CONTAINS(words, "all_reduce(w @ w.T, tp, backward=all_reduce)");
}

BOOST_AUTO_TEST_CASE(what_is_too_large_or_too_deep_is_an_error_and_no_hang) {
  error_in_step(repeated("(", 100'000) + "w" + repeated(")", 100'000));
  error_in_step("w" + repeated(" + w", limits::expression_depth + 1));
  error_in_step(repeated("-", 100'000) + "w");
  CHECK_CONTAINS(error_in_step("w * 2 ** 63"), "overflow");
  CHECK_CONTAINS(error_in_step("w * (1 // 0)"), "zero");
  error_in_step("zeros([2 ** 40, 2 ** 40])");
  error_on(3, replaced(plain, "[tp: 2]", "[tp: 2, dp: 1000000000]"));
  error_on(2, replaced(plain, "1_000 // 250", "m, m: n"));
  std::string laughs = "vars:\n  a0: &a0 [1, 1]\n";
  for (int i = 1; i < 40; ++i) laughs += text("  a{0}: &a{0} [*a{1}, *a{1}]\n", i, i - 1);
  CHECK_CONTAINS(words_of(run_spec(laughs)), "aliases expand");
  BOOST_TEST(
      run_spec("modules: {m: {args: [x], steps: [y: m(x)]}}\nmodel: [a: m(1)]").verdict.status ==
      Status::error);
}

BOOST_AUTO_TEST_CASE(includes_merge_by_key_and_may_not_disagree) {
  const ScratchFolder folder;
  const std::string base = folder.write("base.yaml", plain);
  const std::string other = folder.write("other.yaml", "vars: {n: 2}\n");
  const std::string both = text("include: ['{}', '{}']\n", base, other);
  CHECK_CONTAINS(words_of(run_spec(both)), "vars.n");
  BOOST_TEST(run_spec(both).verdict.status == Status::error);
  BOOST_TEST(run_spec(both + "vars: {n: 3}").plan.parameters == 18);
  BOOST_TEST(run_spec(both + "vars: {n: 3}", {"vars.n=5"}).plan.parameters == 30);
  const std::string ring = folder.write("ring.yaml", "include: [ring.yaml]\n");
  BOOST_TEST(run_spec(text("include: ['{}']", ring)).verdict.status == Status::error);
}

BOOST_AUTO_TEST_CASE(a_sweep_is_every_combination_and_a_setting_pins_one_key) {
  const Yaml document =
      document_from_text("spec.yaml", plain + "sweep: {mesh.tp: [1, 2, 3], seed: [4, 5]}");
  BOOST_TEST(sweep_cases(document, {}).size() == 6U);
  BOOST_TEST(sweep_cases(document, {parse_setting("mesh.tp=6")}).size() == 2U);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace shardcheck::testing
