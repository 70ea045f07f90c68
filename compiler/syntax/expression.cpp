#include "compiler/syntax/expression.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>

#include "compiler/syntax/limits.hpp"
#include "compiler/syntax/methods.hpp"
#include "compiler/syntax/tokens.hpp"
#include "core/base/error.hpp"
#include "core/base/tensor_id.hpp"

namespace shardcheck {
namespace {

using Kind = Expr::Kind;

// Python's, from loosest to tightest.
enum Precedence : uint8_t {
  either = 1,
  both,
  negation,
  comparing,
  bit_or,
  bit_and,
  adding,
  multiplying,
  sign,
  power
};

int precedence_of(const Token& token) {
  static const std::array<std::pair<std::string_view, Precedence>, 18> table{{{"or", either},
                                                                              {"and", both},
                                                                              {"==", comparing},
                                                                              {"!=", comparing},
                                                                              {"<", comparing},
                                                                              {"<=", comparing},
                                                                              {">", comparing},
                                                                              {">=", comparing},
                                                                              {"|", bit_or},
                                                                              {"&", bit_and},
                                                                              {"+", adding},
                                                                              {"-", adding},
                                                                              {"*", multiplying},
                                                                              {"/", multiplying},
                                                                              {"//", multiplying},
                                                                              {"%", multiplying},
                                                                              {"@", multiplying},
                                                                              {"**", power}}};
  for (const auto& [word, level] : table) {
    if (token.kind != Token::Kind::string && token.text == word) return level;
  }
  return 0;
}

bool is_attribute(std::string_view word) {
  return word == "shape" || word == "T" || word == "ndim";
}

Expr number(const Token& token) {
  Expr expr{Kind::integer, token.location};
  const char* end = token.text.data() + token.text.size();
  const auto as_integer = std::from_chars(token.text.data(), end, expr.integer);
  if (as_integer.ptr == end && as_integer.ec == std::errc()) return expr;
  char* stopped = nullptr;
  expr.kind = Kind::real;
  expr.real = std::strtod(token.text.c_str(), &stopped);
  if (stopped != end || token.text.find_first_of("xX") != std::string::npos) {
    throw InputError(token.location, text("`{}` is not a number", token.text));
  }
  if (as_integer.ptr == end || !std::isfinite(expr.real)) {
    throw InputError(token.location, text("the number {} overflows", token.text));
  }
  return expr;
}

class Parser {
 public:
  explicit Parser(const Yaml& scalar) : tokens_(tokenize(scalar)) {}

  Expr parse_all() {
    Expr expr = tuple_or_expression("");
    if (peek().kind != Token::Kind::end) unexpected("an operator");
    return expr;
  }

 private:
  const Token& peek(size_t ahead = 0) const {
    return tokens_[std::min(at_ + ahead, tokens_.size() - 1)];
  }
  bool sees(std::string_view word, size_t ahead = 0) const {
    return peek(ahead).kind != Token::Kind::string && peek(ahead).text == word;
  }
  bool accept(std::string_view word) {
    if (!sees(word)) return false;
    ++at_;
    return true;
  }
  void expect(std::string_view word) {
    if (!accept(word)) unexpected(text("`{}`", word));
  }

  [[noreturn]] void unexpected(std::string_view wanted) const {
    throw InputError(peek().location,
                     peek().kind == Token::Kind::end
                         ? text("the expression ends where {} should follow", wanted)
                         : text("expected {}, not `{}`", wanted, peek().text));
  }

  // A node that runs from token `first` to the last one taken.
  template <class... Parts>
  Expr node(Kind kind, size_t first, std::string word, Parts... parts) const {
    Expr expr{kind, {}, std::move(word)};
    (expr.parts.push_back(std::move(parts)), ...);
    return closed(std::move(expr), first);
  }

  Expr closed(Expr expr, size_t first) const {
    const Location& last = tokens_[at_ - 1].location;
    expr.location = tokens_[first].location;
    expr.location.length = last.offset + last.length - expr.location.offset;
    for (const Expr& part : expr.parts) expr.depth = std::max(expr.depth, part.depth + 1);
    if (expr.depth > limits::expression_depth) {
      throw InputError(last,
                       text("the expression is over {} operations deep", limits::expression_depth),
                       "split it into steps");
    }
    return expr;
  }

  template <class Parse>
  Expr nested(const Parse& parse) {
    if (++nesting_ > limits::nesting) {
      throw InputError(peek().location,
                       text("the expression is nested over {} deep", limits::nesting));
    }
    Expr expr = parse();
    --nesting_;
    return expr;
  }

  template <class Parse>
  void items_until(std::string_view close, std::vector<Expr>& items, const Parse& parse) {
    while (!sees(close)) {
      items.push_back(parse());
      if (!accept(",")) break;
    }
  }

  Expr tuple_or_expression(std::string_view close) {
    const size_t first = at_;
    Expr head = expression();
    if (!accept(",")) return head;
    Expr tuple = node(Kind::list, first, "", std::move(head));
    items_until(close, tuple.parts, [&] { return expression(); });
    return closed(std::move(tuple), first);
  }

  Expr expression() {
    return nested([&] {
      const size_t first = at_;
      Expr value = binary(either);
      if (!accept("if")) return value;
      Expr condition = binary(either);
      expect("else");
      Expr otherwise = expression();
      return node(Kind::conditional, first, "", std::move(condition), std::move(value),
                  std::move(otherwise));
    });
  }

  Expr binary(int loosest) {
    const size_t first = at_;
    Expr left = prefixed();
    for (int level = precedence_of(peek()); level >= loosest; level = precedence_of(peek())) {
      if (level == comparing) {
        left = comparison(std::move(left), first);
        continue;
      }
      std::string word = tokens_[at_++].text;
      Expr right = level == power ? nested([&] { return binary(sign); }) : binary(level + 1);
      left = node(Kind::binary, first, std::move(word), std::move(left), std::move(right));
    }
    return left;
  }

  Expr comparison(Expr left, size_t first) {
    Expr chain = node(Kind::comparison, first, "", std::move(left));
    while (precedence_of(peek()) == comparing) {
      std::string word = tokens_[at_++].text;
      chain.parts.push_back(binary(comparing + 1));
      chain.parts.back().keyword = std::move(word);
    }
    return closed(std::move(chain), first);
  }

  Expr prefixed() {
    const size_t first = at_;
    const bool negates = accept("not");
    if (!negates && !accept("-") && !accept("+") && !accept("~")) return postfixed();
    Expr operand = nested([&] { return binary(negates ? negation : sign); });
    return node(Kind::unary, first, tokens_[first].text, std::move(operand));
  }

  Expr postfixed() {
    const size_t first = at_;
    Expr value = atom();
    while (true) {
      if (accept("[")) {
        value = node(Kind::index, first, "", std::move(value));
        items_until("]", value.parts, [&] { return subscript(); });
        if (value.parts.size() == 1) unexpected("an index");
        expect("]");
        value = closed(std::move(value), first);
      } else if (accept(".")) {
        if (peek().kind != Token::Kind::name) unexpected("`shape` or `T`");
        for (const std::string& word : split(tokens_[at_++].text, '.')) {
          if (!is_attribute(word)) {
            const std::string form = in_place_of_method(word, "x");
            throw InputError(
                tokens_[at_ - 1].location, text("a tensor has no `.{}`", word),
                "there are no methods: " +
                    (form.empty() ? "call a function, as in sum(x, 0)" : "write " + form));
          }
          value = node(Kind::attribute, first, word, std::move(value));
        }
      } else {
        return value;
      }
    }
  }

  Expr subscript() {
    const size_t first = at_;
    const auto bound = [&] { return sees(":") || sees(",") || sees("]") ? Expr{} : expression(); };
    Expr start = sees(":") ? Expr{} : expression();
    if (!accept(":")) return start;
    Expr stop = bound();
    Expr step = accept(":") ? bound() : Expr{};
    return node(Kind::slice, first, "", std::move(start), std::move(stop), std::move(step));
  }

  Expr atom() {
    const size_t first = at_;
    if (peek().kind == Token::Kind::number) return number(tokens_[at_++]);
    if (peek().kind == Token::Kind::string) return node(Kind::string, first, tokens_[at_++].text);
    if (peek().kind == Token::Kind::name && precedence_of(peek()) == 0) return named();
    if (accept("...")) return node(Kind::ellipsis, first, "");
    if (accept("(")) {
      Expr inner = sees(")") ? node(Kind::list, first, "") : tuple_or_expression(")");
      expect(")");
      return inner;
    }
    if (!accept("[")) unexpected("a value");
    Expr list{Kind::list};
    items_until("]", list.parts, [&] { return expression(); });
    expect("]");
    return closed(std::move(list), first);
  }

  Expr named() {
    const size_t first = at_;
    const std::string& word = tokens_[at_++].text;
    if (accept("(")) return call(word, first);
    if (word == "none" || word == "None" || word == "null") return node(Kind::none, first, "");
    if (const std::string lower = lower_case(word); lower == "true" || lower == "false") {
      return {.kind = Kind::boolean,
              .location = tokens_[first].location,
              .text = word,
              .integer = lower == "true" ? 1 : 0};
    }
    std::vector<std::string> parts = split(word, '.');
    const auto attributes = std::find_if(parts.begin() + 1, parts.end(), is_attribute);
    if (!std::all_of(attributes, parts.end(), is_attribute)) return node(Kind::name, first, word);
    Expr value = node(Kind::name, first, join({parts.begin(), attributes}, "."));
    for (auto part = attributes; part != parts.end(); ++part) {
      value = node(Kind::attribute, first, *part, std::move(value));
    }
    return value;
  }

  Expr call(std::string_view function, size_t first) {
    for (const std::string_view prefix : {"torch.", "optim.", "nn.", "functional.", "F."}) {
      if (function.starts_with(prefix)) function.remove_prefix(prefix.size());
    }
    if ((function == "grad" || function == "next") && peek().kind == Token::Kind::name &&
        sees(")", 1)) {
      at_ += 2;
      const NameForm form = function == "grad" ? NameForm::gradient : NameForm::next;
      const std::string& subject = tokens_[at_ - 2].text;
      Expr name = node(Kind::name, first, spelled(form, subject));
      name.form = form;
      name.subject = subject;
      return name;
    }
    Expr expr{.kind = Kind::call,
              .location = tokens_[first].location,
              .text = std::string(function),
              .integer = calls_++};
    items_until(")", expr.parts, [&] {
      std::string keyword;
      if (peek().kind == Token::Kind::name && sees("=", 1)) {
        keyword = peek().text;
        at_ += 2;
      } else if (!expr.parts.empty() && !expr.parts.back().keyword.empty()) {
        throw InputError(peek().location, "an argument without a keyword follows one that has one");
      }
      Expr argument = expression();
      argument.keyword = std::move(keyword);
      return argument;
    });
    if (!accept(")")) unexpected("`,` or `)`");
    return closed(std::move(expr), first);
  }

  std::vector<Token> tokens_;
  size_t at_ = 0;
  int nesting_ = 0;
  int calls_ = 0;
};

}  // namespace

std::string spelled(NameForm form, const std::string& subject) {
  if (form == NameForm::gradient) return to_string(gradient_of(subject));
  return form == NameForm::next ? text("next({})", subject) : subject;
}

Expr parse_expression(const Yaml& value) {
  if (value.is_scalar()) return Parser(value).parse_all();
  if (value.kind == Yaml::Kind::null && value.key.empty()) return {Kind::none, value.location};
  if (!value.is_list()) {
    throw InputError(value.location, value.items.empty() ? "an expression is missing here"
                                                         : "an expression belongs here, not a map");
  }
  Expr list{Kind::list, value.location};
  for (const Yaml& item : value.items) list.parts.push_back(parse_expression(item));
  return list;
}

}  // namespace shardcheck
