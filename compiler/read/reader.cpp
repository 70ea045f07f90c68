#include "compiler/read/reader.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "compiler/eval/evaluator.hpp"
#include "core/base/error.hpp"

namespace shardcheck {
namespace {

std::string subject(const Yaml& value) {
  return value.key.empty() ? "this" : text("`{}`", value.key);
}

}  // namespace

const std::vector<Yaml>& entries_of(const Yaml& map) {
  if (!map.is_map())
    throw InputError(map.location, text("{} must be a map of `key: value`", subject(map)));
  return map.items;
}

void check_keys(const Yaml& map, const std::vector<std::string>& known) {
  for (const Yaml& entry : entries_of(map)) {
    if (std::ranges::find(known, entry.key) != known.end()) continue;
    const std::string near = suggestion(entry.key, known);
    throw InputError(
        entry.key_location,
        text("unknown key `{}`{}", entry.key, map.key.empty() ? "" : " in " + subject(map)),
        near.empty() ? "the keys here are " + join(known, ", ") : near);
  }
}

const Yaml& required(const Yaml& map, std::string_view key) {
  const Yaml* found = map.find(key);
  if (found) return *found;
  throw InputError(map.key.empty() ? map.location : map.key_location,
                   text("{} needs the key `{}`", subject(map), key));
}

std::vector<Yaml> one_or_many(const Yaml& value) {
  if (value.is_list() || value.kind == Yaml::Kind::null) return value.items;
  return {value};
}

bool is_none(const Yaml& value) {
  return value.kind == Yaml::Kind::null ||
         (value.is_scalar() &&
          (lower_case(value.text) == "none" || value.text == "null" || value.text == "~"));
}

DType floating_type_of(const Yaml& value) {
  const std::vector<std::string> names{"float64", "float32", "bfloat16", "float16"};
  const std::optional<DType> type = parse_dtype(word_of(value));
  return type && is_floating(*type) && !is_float8(*type) ? *type : DType(choice_of(value, names));
}

std::string word_of(const Yaml& value) {
  if (!value.is_scalar())
    throw InputError(value.location, text("{} must be a name", subject(value)));
  return std::string(trimmed(value.text));
}

Named read_name(const Yaml& word) {
  Expr parsed;
  try {
    parsed = parse_expression(word);
  } catch (const InputError&) {
    parsed = {};
  }
  if (parsed.kind != Expr::Kind::name && word.text.find('*') != std::string::npos) {
    throw InputError(word.location, text("`{}` is a pattern, but one name belongs here", word),
                     word.text.find('(') == std::string::npos
                         ? ""
                         : "`train.update` and `train.after` take no patterns: write a step for "
                           "each param, as in next(layers.0.w)");
  }
  if (parsed.kind != Expr::Kind::name) {
    throw InputError(word.location, text("`{}` cannot be a name", word),
                     "a name has letters, digits and `_`, and does not start with a digit");
  }
  return {.name = parsed.text,
          .location = word.location,
          .form = parsed.form,
          .subject = parsed.subject};
}

std::vector<Named> names_of(const Yaml& value) {
  std::vector<Named> names;
  for (const Yaml& item : one_or_many(value)) names.push_back({word_of(item), item.location});
  return names;
}

int choice_of(const Yaml& value, const std::vector<std::string>& choices) {
  const std::string word = word_of(value);
  const auto found = std::ranges::find(choices, lower_case(word));
  if (found != choices.end()) return int(found - choices.begin());
  throw InputError(
      value.location,
      text("{} must be one of {}, not `{}`", subject(value), join(choices, ", "), word),
      suggestion(word, choices));
}

Yaml key_as_value(const Yaml& value) { return {Yaml::Kind::scalar, value.key_location, value.key}; }

Object ValueReader::evaluate(const Expr& expr) const {
  Scope scope(&spec_.vars);
  return evaluate_constant(expr, scope, spec_);
}

double ValueReader::number(const Yaml& value) const {
  return at_location(value.location,
                     [&] { return evaluate(parse_expression(value)).number(subject(value)); });
}

int64_t ValueReader::integer(const Yaml& value, int64_t least, int64_t most) const {
  const int64_t given = at_location(
      value.location, [&] { return evaluate(parse_expression(value)).integer(subject(value)); });
  if (given >= least && given <= most) return given;
  throw InputError(value.location,
                   text("{} must be at {} {}, not {}", subject(value),
                        given < least ? "least" : "most", given < least ? least : most, given));
}

bool ValueReader::boolean(const Yaml& value) const {
  return at_location(value.location,
                     [&] { return evaluate(parse_expression(value)).boolean(subject(value)); });
}

double ValueReader::bytes(const Yaml& value) const {
  Yaml amount = value;
  amount.text = word_of(value);
  const std::string lower = lower_case(amount.text);
  const size_t unit_start = lower.find_last_not_of("bikmgtp") + 1;
  double scale = 1;
  if (const std::optional<double> unit = byte_unit(lower.substr(unit_start));
      unit && unit_start > 0 &&
      (std::isdigit(uint8_t(lower[unit_start - 1])) || lower[unit_start - 1] == ' ') &&
      !spec_.vars.contains(amount.text.substr(unit_start))) {
    scale = *unit;
    amount.text.resize(unit_start);
  }
  const double count = number(amount) * scale;
  if (count < 0) throw InputError(value.location, text("{} must not be negative", subject(value)));
  return count;
}

double ValueReader::quantity(const Yaml& value, const std::map<std::string, double>& units) const {
  Yaml amount = value;
  amount.text = word_of(value);
  const size_t unit_start = amount.text.find_last_of("0123456789 ") + 1;
  const std::string unit = amount.text.substr(unit_start);
  const auto found = units.find(lower_case(unit));
  if (unit_start == 0 || found == units.end() || spec_.vars.contains(unit)) return number(value);
  amount.text.resize(unit_start);
  return number(amount) * found->second;
}

double ValueReader::seconds(const Yaml& value) const {
  const double read = quantity(
      value,
      {{"s", 1}, {"ms", 1e-3}, {"us", 1e-6}, {"\u00B5s", 1e-6}, {"\u03BCs", 1e-6}, {"ns", 1e-9}});
  if (read >= 0 && std::isfinite(read)) return read;
  throw InputError(value.location, text("{} must be a time of 0 or more", subject(value)));
}

int ValueReader::axis(const Yaml& value) const {
  return at_location(value.location, [&] { return spec_.mesh.axis_named(word_of(value)); });
}

Axes ValueReader::axes(const Yaml& value) const {
  Axes found;
  for (const Yaml& item : one_or_many(value)) {
    if (contains(found, axis(item)))
      throw InputError(item.location, text("the axis `{}` is named twice", item.text));
    found.push_back(axis(item));
  }
  return found;
}

}  // namespace shardcheck
