#include "compiler/syntax/settings.hpp"

#include <algorithm>

#include "compiler/syntax/document.hpp"
#include "compiler/syntax/limits.hpp"

namespace shardcheck {
namespace {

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
        // A `--set` beneath the swept key holds in every case.
        for (const Setting& one : pinned) {
          if (one.key.starts_with(values.key + "."))
            set_dotted(value, std::string_view(one.key).substr(values.key.size() + 1), one);
        }
        longer.push_back(so_far);
        longer.back().push_back({values.key, std::move(value)});
      }
    }
    cases = std::move(longer);
  }
  return cases;
}

Settings only_case(const Yaml& document, const Settings& pinned, std::string_view user) {
  const std::vector<Settings> cases = sweep_cases(document, pinned);
  if (cases.size() > 1) throw unpinned_sweep(cases[0], user);
  return cases.at(0);
}

InputError unpinned_sweep(const Settings& one_case, std::string_view user) {
  const Setting& swept = one_case.back();
  return {swept.value.key_location, text("{} needs every swept key pinned", user),
          text("add --set {}={}", swept.key, swept.value)};
}

Yaml with_settings(Yaml document, const Settings& settings) {
  for (const Setting& setting : settings) {
    if (std::count(setting.key.begin(), setting.key.end(), '.') > limits::nesting) {
      throw InputError(setting.value.key_location,
                       text("the key is nested over {} deep", limits::nesting));
    }
    set_dotted(document, setting.key, setting);
    for (Yaml& entry : document.items) spell_out_shorthand(entry);
  }
  return document;
}

const Yaml* find_dotted(const Yaml& document, std::string_view key) {
  const Yaml* entry = leading_entry(document, key);
  if (!entry || entry->key.size() == key.size()) return entry;
  return find_dotted(*entry, key.substr(entry->key.size() + 1));
}

}  // namespace shardcheck
