#include "compiler/syntax/methods.hpp"

#include <map>
#include <string_view>

#include "core/base/text.hpp"

namespace shardcheck {

std::string in_place_of_method(const std::string& method, const std::string& tensor) {
  static const std::map<std::string_view, std::string_view> forms{
      {"add", "{} + ..."},
      {"bfloat16", "cast({}, bfloat16)"},
      {"bmm", "{} @ ..."},
      {"bool", "cast({}, bool)"},
      {"clone", "{}"},
      {"contiguous", "{}"},
      {"cpu", "{}"},
      {"cuda", "{}"},
      {"data", "detach({})"},
      {"dim", "{}.ndim"},
      {"div", "{} / ..."},
      {"double", "cast({}, float64)"},
      {"eq", "{} == ..."},
      {"expand_as", "expand({}, other.shape)"},
      {"float", "cast({}, float32)"},
      {"ge", "{} >= ..."},
      {"gt", "{} > ..."},
      {"half", "cast({}, float16)"},
      {"int", "cast({}, int64)"},
      {"le", "{} <= ..."},
      {"long", "cast({}, int64)"},
      {"lt", "{} < ..."},
      {"masked_fill", "where(mask, value, {})"},
      {"max", "amax({}, ...)"},
      {"min", "amin({}, ...)"},
      {"mm", "{} @ ..."},
      {"mul", "{} * ..."},
      {"ne", "{} != ..."},
      {"neg", "-{}"},
      {"pow", "{} ** ..."},
      {"reshape_as", "reshape({}, other.shape)"},
      {"size", "{}.shape"},
      {"square", "{} ** 2"},
      {"sub", "{} - ..."},
      {"t", "{}.T"},
      {"to", "cast({}, ...)"},
      {"type", "cast({}, ...)"},
      {"type_as", "cast({}, ...)"},
      {"view", "reshape({}, ...)"},
      {"view_as", "reshape({}, other.shape)"}};
  const auto found = forms.find(method);
  return found == forms.end() ? "" : text(found->second, tensor);
}

}  // namespace shardcheck
