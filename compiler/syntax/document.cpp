#include "compiler/syntax/document.hpp"

#include <algorithm>
#include <filesystem>
#include <set>

#include "compiler/syntax/limits.hpp"
#include "core/base/error.hpp"
#include "core/base/files.hpp"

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
    for (Yaml& entry : own.items) spell_out_shorthand(entry);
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

}  // namespace

void spell_out_shorthand(Yaml& entry) {
  if (entry.key != "hardware" || !entry.is_scalar() || lower_case(entry.text) == "none") return;
  Yaml gpu = entry;
  gpu.key = "gpu";
  entry.kind = Yaml::Kind::map;
  entry.text.clear();
  entry.items = {std::move(gpu)};
}

Yaml load_document(const std::string& path) {
  return document_from_text(path, read_file(path, limits::spec_bytes));
}

Yaml document_from_text(const std::string& path, std::string_view bytes) {
  return Loader().parse(path, bytes);
}

}  // namespace shardcheck
