#pragma once

#include <nlohmann/json.hpp>

#include "core/base/error.hpp"
#include "core/tensor/shape.hpp"

namespace shardcheck {

/// A value in a line of a record, which says by its key what is wrong with it.
struct Field {
  using Json = nlohmann::json;

  const Json* value;
  const char* key;

  explicit operator bool() const { return value && !value->is_null(); }
  Field operator[](const char* inner) const {
    const auto found = value->find(inner);
    return {found == value->end() ? nullptr : &*found, inner};
  }

  const Json& as(bool (Json::*is_right)() const, std::string_view kind) const {
    if (!*this) throw InputError(text("`{}` is missing", key));
    if (!(value->*is_right)()) throw InputError(text("`{}` must be {}", key, kind));
    return *value;
  }
  int64_t integer(int64_t least, int64_t most) const {
    const auto number = as(&Json::is_number_integer, "a whole number").get<int64_t>();
    if (number < least || number > most)
      throw InputError(text("`{}` must be from {} to {}, not {}", key, least, most, number));
    return number;
  }
  std::string word() const { return as(&Json::is_string, "a string").get<std::string>(); }
  std::string word_or(const char* otherwise) const { return *this ? word() : otherwise; }
  bool flag_or(bool otherwise) const {
    return *this ? as(&Json::is_boolean, "true or false").get<bool>() : otherwise;
  }
  std::vector<Field> items() const {
    std::vector<Field> all;
    for (const Json& item : as(&Json::is_array, "a list")) all.push_back({&item, key});
    return all;
  }
  Shape integers(int64_t most) const {
    Shape all;
    for (const Field& item : items()) all.push_back(item.integer(0, most));
    return all;
  }
};

}  // namespace shardcheck
