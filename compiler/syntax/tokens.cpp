#include "compiler/syntax/tokens.hpp"

#include <cctype>

#include "core/base/error.hpp"

namespace shardcheck {
namespace {

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
bool is_space(char letter) { return std::isspace(static_cast<unsigned char>(letter)) != 0; }
bool is_name_letter(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_';
}

// YAML folds lines and drops quotes and escapes, so a scalar is not a copy of the file's bytes. Its
// visible characters do come in the same order, which is enough to find each one.
std::vector<size_t> file_offsets(const Yaml& scalar) {
  const std::string& file = scalar.location.file->text;
  size_t at = scalar.location.offset;
  if (file[at] == '&' || file[at] == '!') at = std::min(file.find_first_of(" \n", at), file.size());
  if (file[at] == '|' || file[at] == '>') at = std::min(file.find('\n', at), file.size());
  std::vector<size_t> offsets;
  for (const char letter : scalar.text) {
    if (!is_space(letter)) {
      size_t found = at;
      while (found < file.size() && file[found] != letter &&
             (is_space(file[found]) || std::string_view("\"'\\").find(file[found]) != file.npos)) {
        ++found;
      }
      if (found < file.size() && file[found] == letter) at = found + 1;
    }
    offsets.push_back(std::max<size_t>(at, 1) - 1);
  }
  offsets.push_back(offsets.empty() ? scalar.location.offset : offsets.back());
  return offsets;
}

size_t name_end(std::string_view source, size_t at) {
  while (at < source.size() &&
         (is_name_letter(source[at]) ||
          (source[at] == '.' && at + 1 < source.size() && is_name_letter(source[at + 1])))) {
    ++at;
  }
  return at;
}

size_t number_end(std::string_view source, size_t at) {
  const auto is_exponent_sign = [&] {
    return (source[at] == '+' || source[at] == '-') &&
           (source[at - 1] == 'e' || source[at - 1] == 'E');
  };
  while (at < source.size() &&
         (is_name_letter(source[at]) || source[at] == '.' || is_exponent_sign()))
    ++at;
  return at;
}

size_t mark_length(std::string_view rest) {
  for (const std::string_view mark : {"...", "**", "//", "==", "!=", "<=", ">="}) {
    if (rest.starts_with(mark)) return mark.size();
  }
  return std::string_view("+-*/%@&|~<>=()[],:.").find(rest[0]) == rest.npos ? 0 : 1;
}

// The `.*` of `layers.*`, or the `*.` of `*.w`. In `2.*x` and `x*.5`, the point is a number's.
bool begins_wildcard(std::string_view rest) {
  return rest.starts_with(".*") || (rest.starts_with("*.") && rest.size() > 2 &&
                                    is_name_letter(rest[2]) && !is_digit(rest[2]));
}

}  // namespace

std::vector<Token> tokenize(const Yaml& scalar) {
  const std::string_view source = scalar.text;
  const std::vector<size_t> offsets = file_offsets(scalar);
  const auto place = [&](size_t first, size_t end) {
    return Location{scalar.location.file, offsets[first], offsets[end - 1] - offsets[first] + 1};
  };
  std::vector<Token> tokens;
  for (size_t at = 0, end = 0; at < source.size(); at = end) {
    const char letter = source[at];
    end = at + 1;
    if (is_space(letter) || letter == '\\') continue;
    if (begins_wildcard(source.substr(at))) {
      throw InputError(
          place(at, at + 2), "a name in an expression cannot be a pattern",
          "name one tensor, as in layers.0.w; collect(\"layers.*.h\") lists the steps that match");
    }
    if (letter == '#') {
      end = std::min(source.find('\n', at), source.size());
    } else if (is_digit(letter) ||
               (letter == '.' && end < source.size() && is_digit(source[end]))) {
      end = number_end(source, end);
      tokens.push_back(
          {Token::Kind::number, std::string(source.substr(at, end - at)), place(at, end)});
      std::erase(tokens.back().text, '_');
    } else if (is_name_letter(letter)) {
      end = name_end(source, at);
      tokens.push_back(
          {Token::Kind::name, std::string(source.substr(at, end - at)), place(at, end)});
    } else if (letter == '"' || letter == '\'') {
      end = source.find(letter, end) + 1;
      if (end == 0) throw InputError(place(at, at + 1), "this string has no closing quote");
      tokens.push_back(
          {Token::Kind::string, std::string(source.substr(at + 1, end - at - 2)), place(at, end)});
    } else if (const size_t length = mark_length(source.substr(at)); length > 0) {
      end = at + length;
      tokens.push_back({Token::Kind::mark, std::string(source.substr(at, length)), place(at, end)});
    } else {
      while (end < source.size() && (uint8_t(source[end]) & 0xC0) == 0x80) ++end;
      const char* hint =
          letter == '^' ? "a power is written `**`"
          : uint8_t(letter) >= 0x80
              ? "use ASCII: editors and web pages swap in other quotes, dashes and spaces"
              : "";
      throw InputError(place(at, end),
                       text("`{}` has no meaning in an expression", source.substr(at, end - at)),
                       hint);
    }
  }
  tokens.push_back({Token::Kind::end, "", place(source.size(), source.size() + 1)});
  return tokens;
}

}  // namespace shardcheck
