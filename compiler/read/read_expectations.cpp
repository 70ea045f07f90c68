#include <algorithm>
#include <map>
#include <sstream>

#include "compiler/eval/functions.hpp"
#include "compiler/read/reader.hpp"
#include "core/base/error.hpp"

namespace shardcheck {
namespace {

// A misspelt op would be counted zero times, and pass.
std::string known_op(const std::string& written) {
  static const std::map<std::string, std::string> from_paddle{{"reshape2", "reshape"},
                                                              {"c_embedding", "embedding"},
                                                              {"c_allreduce_sum", "all_reduce"},
                                                              {"reduce_mean", "mean"},
                                                              {"fill_constant", "full"}};
  constexpr std::string_view suffix = "_grad";
  const bool is_gradient = written.ends_with(suffix) && written != "scale_grad";
  std::string base = written.substr(0, written.size() - (is_gradient ? suffix.size() : 0));
  if (const auto ours = from_paddle.find(base); ours != from_paddle.end()) base = ours->second;
  std::vector<std::string> known = op_names();
  known.insert(known.end(), {"scale", "sgd", "adam", "adamw"});
  if (std::ranges::find(known, base) == known.end()) {
    throw InputError(text("there is no op `{}`", written), suggestion(base, known));
  }
  return is_gradient && !traits_of(base).is_collective ? base + std::string(suffix) : base;
}

class ExpectationReader {
 public:
  ExpectationReader(const Yaml& document, const ValueReader& reader, Expectations& expect)
      : document_(document), reader_(reader), mesh_(reader.spec().mesh), expect_(expect) {}

  void read(const Yaml& map, bool is_case) {
    check_keys(
        map, {"ops", "collectives", "counts", "max_bytes_sent", "max_memory", "max_step_time",
              "values", "placements", "runtime", "tolerance", "fails", is_case ? "when" : "cases"});
    if (is_case && !case_applies(required(map, "when"), document_, reader_, expect_.notes)) return;
    for (const Yaml& value : map.items) {
      const std::string& key = value.key;
      if (key == "ops" || key == "collectives") read_ops(value, {}, key == "collectives");
      if (key == "counts") read_counts(value, {});
      if (key == "max_bytes_sent")
        expect_.max_bytes_sent.push_back({reader_.bytes(value), value.key_location});
      if (key == "max_memory")
        expect_.max_memory.push_back({reader_.bytes(value), value.key_location});
      if (key == "max_step_time") read_step_time(value);
      if (key == "values") read_values(value);
      if (key == "placements")
        std::ranges::move(read_placements(value, reader_), std::back_inserter(expect_.placements));
      if (key == "runtime") read_runtime(value);
      if (key == "tolerance") read_tolerances(value);
      if (key == "fails") read_failure(value);
    }
    if (const Yaml* cases = map.find("cases")) {
      for (const Yaml& one : one_or_many(*cases)) read(one, true);
    }
  }

 private:
  RankSelector selector(const Yaml& entry) const {
    RankSelector ranks;
    for (const std::string& term : split(entry.key, ',')) {
      const std::vector<std::string> sides = split(term, '=');
      if (sides.size() != 2)
        throw InputError(entry.key_location, "ranks are selected as in `pp=0` or `pp=0, dp=1`");
      const int axis = reader_.axis({Yaml::Kind::scalar, entry.key_location, sides[0]});
      const int size = mesh_.size(axis);
      const Yaml coordinate{.kind = Yaml::Kind::scalar,
                            .location = entry.key_location,
                            .text = sides[1],
                            .key = mesh_.name(axis)};
      const int wanted = int(reader_.integer(coordinate, -size, size - 1) + size) % size;
      for (const auto& [other_axis, other] : ranks.coordinates) {
        if (other_axis != axis || other == wanted) continue;
        throw InputError(entry.key_location,
                         text("`{}` selects no rank, as none is at both {} and {} of `{}`",
                              entry.key, other, wanted, mesh_.name(axis)),
                         "a comma means `and`: give each position an entry of its own");
      }
      ranks.coordinates.emplace_back(axis, wanted);
    }
    return ranks;
  }

  OpPattern pattern(const Yaml& value) const {
    OpPattern pattern{word_of(value), value.location};
    if (pattern.written == "...") return pattern;
    const std::string& written = pattern.written;
    size_t end = std::min(written.find_first_of("( "), written.size());
    pattern.op = at_location(value.location, [&] { return known_op(written.substr(0, end)); });
    const auto malformed = [&] {
      return InputError(value.location, text("cannot read the op `{}`", written),
                        "write OP, or in full: all_reduce(dp+tp) for layers.*.h in backward");
    };
    if (written[end] == '(') {
      const size_t close = written.find(')', end);
      if (close == std::string::npos || !traits_of(pattern.op).is_collective) throw malformed();
      pattern.axes.emplace();
      for (const std::string& axis : split(written.substr(end + 1, close - end - 1), '+')) {
        insert_sorted(*pattern.axes, reader_.axis({Yaml::Kind::scalar, value.location, axis}));
      }
      end = close + 1;
    }
    std::istringstream filters(written.substr(end));
    for (std::string word, argument; filters >> word;) {
      if (!(filters >> argument) || (word != "for" && word != "in")) throw malformed();
      if (word == "for" ? !pattern.serves.empty() : pattern.phase.has_value()) throw malformed();
      if (word == "for") {
        pattern.serves = argument;
      } else {
        pattern.phase = Phase(choice_of({Yaml::Kind::scalar, value.location, argument},
                                        {"forward", "backward", "update"}));
      }
    }
    return pattern;
  }

  void read_ops(const Yaml& value, const RankSelector& ranks, bool communication_only) {
    if (value.kind == Yaml::Kind::map && ranks.coordinates.empty()) {
      for (const Yaml& entry : value.items) read_ops(entry, selector(entry), communication_only);
      return;
    }
    ExpectedOps expected{
        .ranks = ranks, .location = value.key_location, .communication_only = communication_only};
    for (const Yaml& item : one_or_many(value)) expected.patterns.push_back(pattern(item));
    expect_.ops.push_back(std::move(expected));
  }

  void read_counts(const Yaml& map, const RankSelector& ranks) {
    for (const Yaml& entry : entries_of(map)) {
      if (entry.key.find('=') != std::string::npos && ranks.coordinates.empty()) {
        read_counts(entry, selector(entry));
        continue;
      }
      ExpectedCount count{ranks, pattern(key_as_value(entry))};
      if (count.pattern.op.empty()) throw InputError(entry.key_location, "`...` cannot be counted");
      if (entry.kind == Yaml::Kind::map && !entry.items.empty()) {
        check_keys(entry, {"max", "min"});
        if (const Yaml* least = entry.find("min"))
          count.least = reader_.integer(*least, 0, INT64_MAX);
        if (const Yaml* most = entry.find("max")) count.most = reader_.integer(*most, 0, INT64_MAX);
      } else {
        count.least = count.most = reader_.integer(entry, 0, INT64_MAX);
      }
      expect_.counts.push_back(std::move(count));
    }
  }

  void read_step_time(const Yaml& value) {
    if (!reader_.spec().hardware) {
      throw InputError(value.key_location, "`max_step_time` needs `hardware`",
                       "add a line such as `hardware: h100`");
    }
    expect_.max_step_time.push_back({reader_.seconds(value), value.key_location});
  }

  void read_values(const Yaml& map) {
    for (const Yaml& entry : entries_of(map)) {
      ExpectedValue expected{entry.key, entry.key_location};
      at_location(entry.location, [&] {
        for (const Object& number :
             reader_.evaluate(parse_expression(entry)).flattened(expected.shape)) {
          expected.values.push_back(number.number("an expected value"));
        }
      });
      expect_.values.push_back(std::move(expected));
    }
  }

  void read_runtime(const Yaml& map) {
    check_keys(map, {"streams", "sync_batch_norm"});
    if (const Yaml* streams = map.find("streams")) {
      expect_.streams.push_back({double(reader_.integer(*streams, 1, 2)), streams->key_location});
    }
    if (const Yaml* sync = map.find("sync_batch_norm")) {
      expect_.sync_batch_norm.push_back({reader_.boolean(*sync) ? 1.0 : 0.0, sync->key_location});
    }
  }

  Tolerance tolerance(const Yaml& map, std::string pattern) const {
    check_keys(map, {"atol", "rtol"});
    Tolerance read{std::move(pattern), map.key_location};
    if (const Yaml* atol = map.find("atol")) read.atol = reader_.number(*atol);
    if (const Yaml* rtol = map.find("rtol")) read.rtol = reader_.number(*rtol);
    if (read.atol < 0 || read.rtol < 0)
      throw InputError(map.key_location, "a tolerance must not be negative");
    return read;
  }

  void read_tolerances(const Yaml& map) {
    if (map.find("atol") || map.find("rtol")) {
      expect_.plain_tolerance = tolerance(map, "**");
      return;
    }
    for (const Yaml& entry : entries_of(map))
      expect_.tolerances.push_back(tolerance(entry, entry.key));
  }

  void read_failure(const Yaml& map) {
    if (map.is_map() && map.items.empty()) return;
    check_keys(map, {"kind", "tensor", "axis", "factor"});
    ExpectedFailure fails{FindingKind(choice_of(required(map, "kind"), finding_kind_names())),
                          map.key_location};
    if (const Yaml* tensor = map.find("tensor"); tensor && !is_none(*tensor))
      fails.tensor = word_of(*tensor);
    if (const Yaml* axis = map.find("axis"); axis && !is_none(*axis)) fails.axis = word_of(*axis);
    if (const Yaml* factor = map.find("factor"); factor && !is_none(*factor))
      fails.factor = reader_.number(*factor);
    expect_.fails = std::move(fails);
  }

  const Yaml& document_;
  const ValueReader& reader_;
  const Mesh& mesh_;
  Expectations& expect_;
};

}  // namespace

Expectations read_expectations(const Yaml& map, const Yaml& document, const ValueReader& reader) {
  Expectations expect;
  ExpectationReader(document, reader, expect).read(map, false);
  return expect;
}

}  // namespace shardcheck
