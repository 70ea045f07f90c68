// The `when` of a case of `expect`. One that is misspelt never holds, and its case would pass
// unchecked. So a `when` that does not hold now is also tried on the other cases of the sweep.
#include <algorithm>
#include <set>

#include "compiler/read/read_spec.hpp"
#include "compiler/read/reader.hpp"
#include "compiler/syntax/limits.hpp"
#include "compiler/syntax/settings.hpp"
#include "core/base/error.hpp"

namespace shardcheck {
namespace {

// Each case of a sweep tries the others, so a very large sweep gets the benefit of the doubt.
constexpr size_t most_cases_tried = 256;

using Keys = std::set<std::string>;

bool means_the_same(const Yaml& a, const Yaml& b, const ValueReader& reader) {
  if (lower_case(to_string(a)) == lower_case(to_string(b)) || same_content(a, b)) return true;
  if (const auto type = parse_dtype(to_string(a))) return type == parse_dtype(to_string(b));
  try {
    return reader.number(a) == reader.number(b);
  } catch (const InputError&) {
    return false;  // They are words, such as the names of schedules.
  }
}

// Whether setting one of two dotted keys can change the other.
bool are_nested(const std::string& a, const std::string& b) {
  return a == b || a.starts_with(b + ".") || b.starts_with(a + ".");
}

bool lies_in(const Location& place, const Yaml& value) {
  const Location& own = value.location;
  return (place.file == own.file && place.offset >= own.offset &&
          place.offset <= own.offset + own.length) ||
         (!value.key.empty() && place == value.key_location) ||
         std::ranges::any_of(value.items, [&](const Yaml& item) { return lies_in(place, item); });
}

// A condition, or one entry of a map of keys. A `when` holds if all its clauses do.
class Clause {
 public:
  Clause(const Yaml& written, bool is_condition)
      : written_(&written), is_condition_(is_condition) {}

  const Yaml& written() const { return *written_; }
  bool is_condition() const { return is_condition_; }

  /// Those of an entry, any of which will do.
  std::vector<Yaml> values() const {
    return written_->is_list() && !written_->items.empty() ? written_->items
                                                           : std::vector{*written_};
  }

  bool holds(const Yaml& document, const ValueReader& reader) const {
    if (is_condition_) return reader.boolean(*written_);
    const Yaml* actual = find_dotted(document, written_->key);
    if (!actual)
      throw InputError(written_->key_location, text("the spec has no key `{}`", written_->key));
    const auto is_actual = [&](const Yaml& one) { return means_the_same(one, *actual, reader); };
    return is_actual(*written_) || std::ranges::any_of(values(), is_actual);
  }

 private:
  const Yaml* written_;
  bool is_condition_;
};

class CaseCondition {
 public:
  CaseCondition(const Yaml& when, const Yaml& document, const ValueReader& reader)
      : when_(when), reader_(reader), document_(document) {
    std::erase_if(document_.items, [](const Yaml& item) { return item.key == "expect"; });
    if (const Yaml* sweep = document.find("sweep"); sweep && sweep->is_map()) swept_ = sweep->items;
    if (!when.is_map()) clauses_.emplace_back(when, true);
    for (size_t i = 0; when.is_map() && i < when.items.size(); ++i)
      clauses_.emplace_back(when.items[i], false);
  }

  bool holds(const Yaml& document, std::vector<std::string>& notes) const {
    std::vector<bool> has_held;
    for (const Clause& clause : clauses_) {
      has_held.push_back(clause.holds(document, reader_));
      if (!clause.is_condition()) refuse_impossible_values(clause);
    }
    if (std::ranges::count(has_held, false) == 0) return true;
    if (may_hold_in_sweep(has_held)) return false;
    for (size_t i = 0; i < clauses_.size(); ++i) {
      if (!has_held[i]) refuse_if_sweep_decides(clauses_[i]);
    }
    notes.push_back(text("{}: this `when` holds {}, so its case is not checked", when_.key_location,
                         swept_.empty() ? "only with other settings" : "in no case of the sweep"));
    return false;
  }

 private:
  bool is_swept_value(const std::string& key, const Yaml& value) const {
    const auto values = std::ranges::find(swept_, key, &Yaml::key);
    return values != swept_.end() && std::ranges::any_of(values->items, [&](const Yaml& one) {
             return means_the_same(one, value, reader_);
           });
  }

  // The reader of each key knows which values it takes, so the spec is read again with each.
  void refuse_impossible_values(const Clause& clause) const {
    const std::string& key = clause.written().key;
    const Yaml* actual = find_dotted(document_, key);
    for (Yaml value : clause.values()) {
      if (!actual || means_the_same(value, *actual, reader_) || is_swept_value(key, value))
        continue;
      value.key = key;
      value.key_location = clause.written().key_location;
      try {
        read_spec(with_settings(document_, {{key, value}}));
      } catch (const InputError& error) {
        // An error elsewhere only shows that other keys must change with this one.
        if (lies_in(error.location, value))
          throw InputError(error.location, text("this `when` can never hold: {}", error.what()),
                           error.hint);
      }
    }
  }

  // Adds the keys of the vars and axes that an expression uses, however indirectly.
  void add_keys_used(const Expr& expr, Keys& keys) const {
    for (const Expr& part : expr.parts) add_keys_used(part, keys);
    if (expr.kind != Expr::Kind::name && expr.kind != Expr::Kind::string) return;
    for (const char* map : {"vars.", "mesh."}) {
      if (find_dotted(document_, map + expr.text)) add_key(map + expr.text, keys);
    }
  }

  void add_keys_used(const Yaml& value, Keys& keys) const {
    for (const Yaml& item : value.items) add_keys_used(item, keys);
    Expr expr;
    try {
      if (value.is_scalar()) expr = parse_expression(value);
    } catch (const InputError&) {
      return;  // It is a word, such as `1f1b`.
    }
    add_keys_used(expr, keys);
  }

  void add_key(const std::string& key, Keys& keys) const {
    if (!keys.insert(key).second || keys.size() > limits::nesting) return;
    if (const Yaml* value = find_dotted(document_, key)) add_keys_used(*value, keys);
    for (const Yaml& values : swept_) {
      if (are_nested(key, values.key)) add_keys_used(values, keys);
    }
  }

  Keys keys_of(const Clause& clause) const {
    Keys keys;
    if (!clause.is_condition()) add_key(clause.written().key, keys);
    add_keys_used(clause.written(), keys);
    return keys;
  }

  // The part of the sweep that bears on the `when`.
  std::vector<Yaml> swept_keys_used() const {
    Keys keys;
    for (const Clause& clause : clauses_) keys.merge(keys_of(clause));
    std::vector<Yaml> used = swept_;
    std::erase_if(used, [&](const Yaml& values) {
      return std::ranges::none_of(
          keys, [&](const std::string& key) { return are_nested(key, values.key); });
    });
    return used;
  }

  // Also marks each clause that holds in some case.
  bool may_hold_in_sweep(std::vector<bool>& has_held) const {
    if (swept_.empty()) return false;
    Yaml narrowed = document_;
    size_t cases = 1;
    for (const Yaml& values : narrowed.find("sweep")->items = swept_keys_used()) {
      if ((cases *= values.items.size()) > most_cases_tried) return true;
    }
    try {
      for (const Settings& settings : sweep_cases(narrowed, {})) {
        const Yaml other = with_settings(narrowed, settings);
        const Spec spec = read_spec(other);
        size_t holding = 0;
        for (size_t i = 0; i < clauses_.size(); ++i) {
          if (!clauses_[i].holds(other, ValueReader(spec))) continue;
          has_held[i] = true;
          ++holding;
        }
        if (holding == clauses_.size()) return true;
      }
    } catch (const InputError&) {
      return true;  // That case reports its own error, if it is run.
    }
    return false;
  }

  // A file that sweeps a key has listed its values. Any other key may be meant for `--set`, and a
  // file that includes this one may sweep fewer values.
  void refuse_if_sweep_decides(const Clause& clause) const {
    const Keys keys = keys_of(clause);
    std::vector<std::string> listed;
    for (const std::string& key : keys) {
      const auto values = std::ranges::find(swept_, key, &Yaml::key);
      if (values == swept_.end() || values->key_location.file != when_.key_location.file) return;
      listed.push_back(text("`{}` is one of {}", key, *values));
    }
    throw InputError(
        clause.written().location,
        "this `when` can never hold: " +
            (keys.empty() ? "it is always false" : "in the sweep, " + join(listed, ", and ")),
        keys.empty() ? "remove the case" : "correct it, or add a value to `sweep`");
  }

  const Yaml& when_;
  const ValueReader& reader_;
  Yaml document_;  // Without `expect`, so that reading it does not come back here.
  std::vector<Yaml> swept_;
  std::vector<Clause> clauses_;
};

}  // namespace

bool case_applies(const Yaml& when, const Yaml& document, const ValueReader& reader,
                  std::vector<std::string>& notes) {
  return CaseCondition(when, document, reader).holds(document, notes);
}

}  // namespace shardcheck
