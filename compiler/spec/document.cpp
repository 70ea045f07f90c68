#include "compiler/spec/document.hpp"

#include <algorithm>
#include <filesystem>
#include <set>

#include "compiler/spec/limits.hpp"
#include "core/error.hpp"
#include "core/files.hpp"

namespace shardcheck {
namespace {

namespace fs = std::filesystem;

void merge_beneath(Yaml& own, const std::vector<const Yaml*>& beneath, const std::string& prefix) {
  std::set<std::string> done;
  for (const Yaml* source : beneath) {
    for (const Yaml& item : source->items) {
      if (!done.insert(item.key).second) continue;
      std::vector<const Yaml*> values;
      std::vector<const Yaml*> maps;
      for (const Yaml* other : beneath) {
        const Yaml* value = other->find(item.key);
        if (value) values.push_back(value);
        if (value && value->is_map()) maps.push_back(value);
      }
      own.kind = Yaml::Kind::map;
      if (Yaml* settled = own.find(item.key)) {
        if (settled->is_map()) merge_beneath(*settled, maps, prefix + item.key + ".");
        continue;
      }
      Yaml& added = own.items.emplace_back(item);
      if (maps.size() == values.size()) {
        added.items.clear();
        merge_beneath(added, maps, prefix + item.key + ".");
        continue;
      }
      for (const Yaml* value : values) {
        if (same_content(item, *value)) continue;
        throw InputError(value->key_location,
                         text("included files disagree on `{}{}`: it is also set at {}", prefix,
                              item.key, item.key_location),
                         "give it a value in the file that includes both");
      }
    }
  }
}

class Loader {
 public:
  Yaml parse(const std::string& path, std::string_view bytes) {
    const auto file = decode_source(path, bytes);
    Yaml own = parse_yaml(file);
    if (own.kind == Yaml::Kind::null && chain_.empty()) {
      throw InputError({file}, "the spec is empty", "it needs at least `model`, a list of steps");
    }
    if (!own.is_map()) {
      throw InputError(own.location,
                       "this is no spec: a spec is a YAML map with keys such as `model`");
    }
    const Yaml* include = own.find("include");
    if (!include) return own;
    const std::vector<Yaml> names = include->is_scalar() ? std::vector{*include} : include->items;
    std::erase_if(own.items, [](const Yaml& item) { return item.key == "include"; });
    chain_.push_back(identity_of(path));
    std::vector<Yaml> included;
    for (const Yaml& name : names) {
      included.push_back(at_location(name.location, [&] { return load_included(path, name); }));
    }
    chain_.pop_back();
    std::vector<const Yaml*> beneath(included.size());
    std::transform(included.begin(), included.end(), beneath.begin(),
                   [](const Yaml& one) { return &one; });
    merge_beneath(own, beneath, "");
    return own;
  }

 private:
  static fs::path identity_of(const std::string& path) {
    std::error_code ignored;
    return fs::weakly_canonical(path, ignored);
  }

  Yaml load_included(const std::string& from, const Yaml& name) {
    constexpr int most_files = 1000;
    if (!name.is_scalar()) {
      throw InputError("`include` is a list of file names");
    }
    const std::string path = fs::path(from).parent_path() / name.text;
    if (std::find(chain_.begin(), chain_.end(), identity_of(path)) != chain_.end()) {
      throw InputError(text("{} includes itself", name.text));
    }
    if (chain_.size() >= limits::nesting || ++files_ > most_files) {
      throw InputError(text("includes are nested over {} deep, or name over {} files",
                            limits::nesting, most_files));
    }
    return parse(path, read_file(path, limits::spec_bytes));
  }

  std::vector<fs::path> chain_;
  int files_ = 0;
};

// The entry of a map, or of a list of one-key maps, that a dotted key begins with. Names may have
// dots themselves, so the longest wins.
template <class Node>
Node* leading_entry(Node& node, std::string_view key) {
  Node* best = nullptr;
  for (Node& item : node.items) {
    if (node.is_list() && (item.kind != Yaml::Kind::map || item.items.size() != 1)) continue;
    Node& entry = node.is_list() ? item.items[0] : item;
    const bool leads = key == entry.key || key.starts_with(entry.key + ".");
    if (leads && (!best || entry.key.size() > best->key.size())) best = &entry;
  }
  return best;
}

void set_dotted(Yaml& node, std::string_view rest, const Setting& setting) {
  Yaml* entry = leading_entry(node, rest);
  if (!entry) {
    // A new var or axis would be a misspelling that changes nothing.
    if (!node.is_map() || node.key == "vars" || node.key == "mesh") {
      std::vector<std::string> known;
      for (const Yaml& item : node.items)
        known.push_back(item.items.empty() ? item.key : item.items[0].key);
      throw InputError(setting.value.key_location,
                       text("cannot set `{}`: the spec has no such key", setting.key),
                       suggestion(rest, known));
    }
    node.kind = Yaml::Kind::map;
    entry = &node.items.emplace_back();
    entry->key = node.key == "place" ? rest : rest.substr(0, rest.find('.'));
    entry->location = entry->key_location = setting.value.key_location;
  }
  if (entry->key.size() < rest.size())
    return set_dotted(*entry, rest.substr(entry->key.size() + 1), setting);
  std::string key = std::move(entry->key);
  *entry = setting.value;
  entry->key = std::move(key);
}

}  // namespace

Setting parse_setting(const std::string& assignment) {
  const size_t equals = assignment.find('=');
  if (equals == std::string::npos || equals == 0) {
    throw InputError(text("--set takes KEY=VALUE, not `{}`", assignment),
                     "for example: --set mesh.tp=4");
  }
  Setting setting{std::string(trimmed(assignment.substr(0, equals))),
                  parse_yaml(decode_source("--set " + assignment.substr(0, equals),
                                           assignment.substr(equals + 1)))};
  setting.value.key_location = {decode_source("--set", assignment), 0, equals};
  if (!setting.value.location) setting.value.location = setting.value.key_location;
  return setting;
}

Yaml load_document(const std::string& path) {
  return document_from_text(path, read_file(path, limits::spec_bytes));
}

Yaml document_from_text(const std::string& path, std::string_view bytes) {
  return Loader().parse(path, bytes);
}

std::vector<Settings> sweep_cases(const Yaml& document, const Settings& pinned) {
  std::vector<Settings> cases{pinned};
  const Yaml settled = with_settings(document, pinned);
  const Yaml* sweep = settled.find("sweep");
  if (!sweep) return cases;
  if (!sweep->is_map()) throw InputError(sweep->location, "`sweep` maps keys to lists of values");
  std::vector<Yaml> swept = sweep->items;
  std::sort(swept.begin(), swept.end(), [](const Yaml& a, const Yaml& b) { return a.key < b.key; });
  for (const Yaml& values : swept) {
    if (!values.is_list() || values.items.empty()) {
      throw InputError(values.location,
                       text("`sweep` needs a list of values for `{}`", values.key));
    }
    if (std::any_of(pinned.begin(), pinned.end(),
                    [&](const Setting& one) { return one.key == values.key; }))
      continue;
    if (cases.size() * values.items.size() > limits::sweep_cases) {
      throw InputError(values.key_location,
                       text("the sweep has over {} cases", limits::sweep_cases));
    }
    std::vector<Settings> longer;
    for (const Settings& so_far : cases) {
      for (Yaml value : values.items) {
        value.key_location = values.key_location;
        longer.push_back(so_far);
        longer.back().push_back({values.key, std::move(value)});
      }
    }
    cases = std::move(longer);
  }
  return cases;
}

Yaml with_settings(Yaml document, const Settings& settings) {
  for (const Setting& setting : settings) {
    if (std::count(setting.key.begin(), setting.key.end(), '.') > limits::nesting) {
      throw InputError(setting.value.key_location,
                       text("the key is nested over {} deep", limits::nesting));
    }
    set_dotted(document, setting.key, setting);
  }
  return document;
}

const Yaml* find_dotted(const Yaml& document, std::string_view key) {
  const Yaml* entry = leading_entry(document, key);
  if (!entry || entry->key.size() == key.size()) return entry;
  return find_dotted(*entry, key.substr(entry->key.size() + 1));
}

}  // namespace shardcheck
