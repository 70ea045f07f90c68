#include "compiler/eval/arguments.hpp"

#include <algorithm>

#include "core/base/error.hpp"

namespace shardcheck {
namespace {

bool takes_word(std::string_view name) {
  return name == "axis" || name == "op" || name == "backward" || name == "dtype" || name == "piece";
}

}  // namespace

Parameters::Parameters(std::string_view written) {
  for (std::string word : split(written, ' ')) {
    if (word.empty()) continue;
    Parameter parameter{
        .names = {}, .optional = word.ends_with('?'), .gathers = word.ends_with('*')};
    if (parameter.optional || parameter.gathers) word.pop_back();
    parameter.names = split(word == "x" ? "x|input" : word, '|');
    all.push_back(std::move(parameter));
  }
}

Arguments::Arguments(const Expr& call, const Parameters& parameters,
                     const std::function<Object(const Expr&, bool)>& evaluate)
    : call_(call), parameters_(parameters), slots_(parameters.all.size()) {
  size_t position = 0;
  Object::List gathered;
  for (const Expr& argument : call.parts) {
    const size_t index = argument.keyword.empty() ? position : index_of(argument.keyword);
    if (index == slots_.size()) {
      std::vector<std::string> known;
      for (const Parameters::Parameter& parameter : parameters.all)
        known.push_back(parameter.names[0]);
      const std::string near = argument.keyword.empty() ? "" : suggestion(argument.keyword, known);
      throw InputError(
          argument.location,
          argument.keyword.empty()
              ? text("{} takes at most {}", call.text, counted(int64_t(slots_.size()), "argument"))
              : text("{} has no argument `{}`", call.text, argument.keyword),
          near.empty() ? usage() : near);
    }
    const Parameters::Parameter& parameter = parameters.all[index];
    const bool gathers = parameter.gathers && argument.keyword.empty();
    if (slots_[index].value && !gathers)
      throw InputError(argument.location, text("`{}` is given twice", parameter.names[0]));
    slots_[index] = {evaluate(argument, takes_word(parameter.names[0])), argument.location};
    if (gathers) {
      gathered.push_back(*slots_[index].value);
    } else if (argument.keyword.empty()) {
      ++position;
    }
  }
  // f(a, b) and f([a, b]) are the same to a parameter that gathers.
  if (gathered.size() > 1 || (gathered.size() == 1 && !gathered[0].as<Object::List>()))
    slots_[position].value = gathered;
  for (size_t i = 0; i < slots_.size(); ++i) {
    if (slots_[i].value || parameters.all[i].optional) continue;
    throw InputError(call.location,
                     text("{} needs the argument `{}`", call.text, parameters.all[i].names[0]),
                     usage());
  }
}

size_t Arguments::index_of(std::string_view name) const {
  const auto found =
      std::ranges::find_if(parameters_.all, [&](const Parameters::Parameter& parameter) {
        return std::ranges::find(parameter.names, name) != parameter.names.end();
      });
  return size_t(found - parameters_.all.begin());
}

std::string Arguments::usage() const {
  std::vector<std::string> names;
  for (const Parameters::Parameter& parameter : parameters_.all) {
    names.push_back(parameter.names[0] + (parameter.optional ? "=..." : ""));
  }
  return text("it is {}({})", call_.text, join(names, ", "));
}

void Arguments::replace(std::string_view name, Object value) {
  slots_.at(index_of(name)).value = std::move(value);
}

std::vector<Value> Arguments::tensors(std::string_view name) const {
  std::vector<Value> values;
  for (const Object& item : (*this)[name].list(quoted(name)))
    values.push_back(item.tensor("each item of " + quoted(name)));
  if (values.empty()) throw InputError(text("{} needs at least one tensor", call_.text));
  return values;
}

double Arguments::number(std::string_view name, double otherwise) const {
  return has(name) ? (*this)[name].number(quoted(name)) : otherwise;
}

bool Arguments::boolean(std::string_view name, bool otherwise) const {
  return has(name) ? (*this)[name].boolean(quoted(name)) : otherwise;
}

std::string Arguments::choice(std::string_view name,
                              const std::vector<std::string>& choices) const {
  if (!given(name)) return choices[0];
  std::string word = has(name) ? (*this)[name].word(quoted(name)) : "none";
  if (std::ranges::find(choices, word) != choices.end()) return word;
  throw InputError(location(name),
                   text("`{}` must be one of {}, not `{}`", name, join(choices, ", "), word),
                   suggestion(word, choices));
}

}  // namespace shardcheck
