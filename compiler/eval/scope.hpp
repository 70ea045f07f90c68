#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "compiler/spec/spec.hpp"
#include "core/base/error.hpp"

namespace shardcheck {

/// The names that an expression can see.
class Scope {
 public:
  using Vars = std::map<std::string, Object>;

  explicit Scope(const Vars* vars) : vars_(vars) {}

  /// A scope that also sees `outer`'s names, each through `import`, and may hide them.
  Scope(Scope& outer, std::function<Object(const std::string&, const Object&)> import,
        const Vars* vars = nullptr)
      : vars_(vars), outer_(&outer), import_(std::move(import)) {}

  /// Throws if this scope has the name already.
  void define(const Named& name, Object value);
  void set(const std::string& name, Object value) { own_[name] = std::move(value); }

  /// Entries of a map, which may use each other in any order. Each is made when first asked for.
  void define_lazily(const std::vector<Definition>& definitions,
                     std::function<Object(const Definition&)> make);

  /// For a name that the spec has, but that cannot be used here: `get` throws `why`, and does not
  /// call the name unknown. It hides no definition.
  void withhold(const std::string& name, const InputError& why) { withheld_.emplace(name, why); }

  const Object* find(const std::string& name);

  /// The same, but it makes and imports nothing.
  const Object* peek(const std::string& name) const;
  const Object& get(const std::string& name, const Location& location,
                    NameForm form = NameForm::plain);

  const std::map<std::string, Object>& own() const { return own_; }
  std::vector<std::string> visible_names() const;

 private:
  const Vars* vars_ = nullptr;
  Scope* outer_ = nullptr;
  std::function<Object(const std::string&, const Object&)> import_;
  std::map<std::string, Object> own_;
  std::map<std::string, Object> imported_;
  std::map<std::string, InputError> withheld_;
  std::map<std::string, const Definition*> waiting_;
  std::function<Object(const Definition&)> make_;
  std::vector<std::string> being_made_;
};

}  // namespace shardcheck
