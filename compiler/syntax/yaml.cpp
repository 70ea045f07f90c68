#include "compiler/syntax/yaml.hpp"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/mark.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <map>
#include <optional>
#include <sstream>

#include "compiler/syntax/limits.hpp"
#include "compiler/syntax/quoting.hpp"
#include "core/base/error.hpp"

namespace shardcheck {
namespace {

class Builder final : public YAML::EventHandler {
 public:
  explicit Builder(std::shared_ptr<const SourceFile> file) : file_(std::move(file)) {}

  Yaml take_document() { return std::move(document_); }

  // yaml-cpp's errors are terse, and may point past the cause. The usual causes get their own
  // words.
  [[noreturn]] void explain(const YAML::Exception& error) const {
    const Location where = location(error.mark, 1);
    for (const Location& suspect : {where, last_seen_}) {
      if (!suspect) continue;
      const std::string_view line = suspect.line_text();
      if (const size_t tab = line.find('\t'); tab < line.find_first_not_of(" \t")) {
        throw InputError({file_, suspect.line_start() + tab, 1},
                         "YAML does not allow a tab as indent", "indent with spaces");
      }
      refuse_missing_quotes(suspect);
    }
    throw InputError(where, text("this is not valid YAML: {}", error.msg));
  }

  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    add({Yaml::Kind::null, location(mark, 1)}, anchor, values_++);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) throw InputError(location(mark, 1), "this alias contains itself");
    const int64_t before = values_;
    values_ += found->second.values;
    if (values_ > limits::yaml_values) {
      throw InputError(location(mark, 1),
                       text("aliases expand to over {} values", limits::yaml_values));
    }
    if (open_.size() + depth_of(found->second.value) > limits::nesting) refuse_nesting(mark);
    add(found->second.value, YAML::NullAnchor, before);
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    last_seen_ = location(mark, value.size());
    const bool is_plain = tag == "?";
    if (is_plain && !open_.empty() && open_.back().is_flow &&
        std::count(value.begin(), value.end(), '(') > std::count(value.begin(), value.end(), ')')) {
      refuse_missing_quotes(last_seen_,
                            text("YAML ends `{}` at the comma, as it is inside {{}} or []", value));
    }
    add({Yaml::Kind::scalar, last_seen_, value}, anchor, values_++);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value style) override {
    open(Yaml::Kind::list, mark, anchor, style);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value style) override {
    open(Yaml::Kind::map, mark, anchor, style);
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

 private:
  struct Open {
    Yaml value;
    YAML::anchor_t anchor;
    bool is_flow;
    int64_t values_before;
    std::optional<Yaml> key = {};
    std::map<std::string, Location> keys = {};
    std::vector<Yaml> merged = {};
  };

  struct Anchored {
    Yaml value;
    int64_t values = 0;
  };

  static size_t depth_of(const Yaml& value) {
    size_t deepest = 0;
    for (const Yaml& item : value.items) deepest = std::max(deepest, 1 + depth_of(item));
    return deepest;
  }

  Location location(const YAML::Mark& mark, size_t length) const {
    const size_t last = file_->text.empty() ? 0 : file_->text.size() - 1;
    return {file_, std::min(size_t(std::max(mark.pos, 0)), last), length};
  }

  [[noreturn]] void refuse_nesting(const YAML::Mark& mark) const {
    throw InputError(location(mark, 1), text("YAML is nested over {} deep", limits::nesting));
  }

  void refuse_missing_quotes(
      const Location& where,
      const std::string& cause = "YAML misreads this line without quotes") const {
    constexpr size_t longest_line = 1000;
    const bool in_flow = std::any_of(open_.begin(), open_.end(), [&](const Open& open) {
      return open.is_flow && open.value.location.offset < where.line_start();
    });
    const std::string_view line = where.line_text().substr(0, longest_line);
    if (const std::string fixed = with_needed_quotes(line, in_flow); fixed != line) {
      throw InputError(where, cause, text("quote it:\n  {}", trimmed(fixed)));
    }
  }

  void open(Yaml::Kind kind, const YAML::Mark& mark, YAML::anchor_t anchor,
            YAML::EmitterStyle::value style) {
    if (open_.size() >= limits::nesting) refuse_nesting(mark);
    const bool is_flow =
        style == YAML::EmitterStyle::Flow || (!open_.empty() && open_.back().is_flow);
    open_.push_back({.value = {kind, location(mark, 1)},
                     .anchor = anchor,
                     .is_flow = is_flow,
                     .values_before = values_++});
  }

  void close() {
    Open done = std::move(open_.back());
    open_.pop_back();
    for (const Yaml& beneath : done.merged) {
      if (!beneath.is_map())
        throw InputError(beneath.location, "`<<` takes a map or a list of maps");
      for (const Yaml& item : beneath.items) {
        if (done.keys.try_emplace(item.key).second) done.value.items.push_back(item);
      }
    }
    add(std::move(done.value), done.anchor, done.values_before);
  }

  void add(Yaml value, YAML::anchor_t anchor, int64_t values_before) {
    if (values_ > limits::yaml_values) {
      throw InputError(value.location, text("the file has over {} values", limits::yaml_values));
    }
    if (anchor != YAML::NullAnchor) anchors_[anchor] = {value, values_ - values_before};
    if (open_.empty()) return set_document(std::move(value));
    Open& parent = open_.back();
    if (parent.value.is_list()) {
      parent.value.items.push_back(std::move(value));
    } else if (!parent.key) {
      if (!value.is_scalar()) {
        refuse_missing_quotes(value.location);
        throw InputError(value.location, "a key must be a name");
      }
      parent.key = std::move(value);
    } else {
      add_entry(parent, *std::exchange(parent.key, std::nullopt), std::move(value));
    }
  }

  void set_document(Yaml value) {
    if (value.kind == Yaml::Kind::null) return;
    if (document_.kind != Yaml::Kind::null) {
      throw InputError(
          value.location, "a second YAML document begins here",
          "keep one spec in a file; `include` and `sweep` share what they have in common");
    }
    document_ = std::move(value);
  }

  static void add_entry(Open& map, const Yaml& key, Yaml value) {
    if (key.text == "<<") {
      if (value.is_list()) {
        map.merged.insert(map.merged.end(), value.items.begin(), value.items.end());
      } else {
        map.merged.push_back(std::move(value));
      }
      return;
    }
    if (const auto [earlier, is_new] = map.keys.try_emplace(key.text, key.location); !is_new) {
      throw InputError(key.location, text("the key `{}` is repeated; it is also on line {}",
                                          key.text, earlier->second.line()));
    }
    value.key = key.text;
    value.key_location = key.location;
    if (value.kind == Yaml::Kind::null) value.location = key.location;
    map.value.items.push_back(std::move(value));
  }

  std::shared_ptr<const SourceFile> file_;
  Yaml document_;
  std::vector<Open> open_;
  std::map<YAML::anchor_t, Anchored> anchors_;
  int64_t values_ = 0;
  Location last_seen_;
};

}  // namespace

const Yaml* Yaml::find(std::string_view wanted) const {
  if (kind != Kind::map) return nullptr;
  const auto found = std::find_if(items.begin(), items.end(),
                                  [&](const Yaml& item) { return item.key == wanted; });
  return found == items.end() ? nullptr : &*found;
}

Yaml* Yaml::find(std::string_view wanted) {
  return const_cast<Yaml*>(std::as_const(*this).find(wanted));
}

std::string to_string(const Yaml& value) {
  if (value.is_scalar()) return std::string(trimmed(value.text));
  std::vector<std::string> parts;
  for (const Yaml& item : value.items) {
    parts.push_back((value.is_list() ? "" : item.key + ": ") + to_string(item));
  }
  return value.is_list() ? "[" + join(parts, ", ") + "]" : "{" + join(parts, ", ") + "}";
}

bool same_content(const Yaml& a, const Yaml& b) {
  if (a.is_map() && b.is_map()) {
    return a.items.size() == b.items.size() &&
           std::all_of(a.items.begin(), a.items.end(), [&](const Yaml& item) {
             const Yaml* other = b.find(item.key);
             return other && same_content(item, *other);
           });
  }
  return a.kind == b.kind && trimmed(a.text) == trimmed(b.text) &&
         std::equal(a.items.begin(), a.items.end(), b.items.begin(), b.items.end(), same_content);
}

Yaml parse_yaml(const std::shared_ptr<const SourceFile>& file) {
  std::istringstream stream(file->text);
  Builder builder(file);
  try {
    YAML::Parser parser(stream);
    // On some stray marks, yaml-cpp makes empty documents for ever.
    for (int documents = 0; parser.HandleNextDocument(builder); ++documents) {
      if (documents > limits::nesting) throw InputError({file}, "this is not valid YAML");
    }
  } catch (const YAML::Exception& error) {
    builder.explain(error);
  }
  return builder.take_document();
}

}  // namespace shardcheck
