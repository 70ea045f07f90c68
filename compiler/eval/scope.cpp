#include "compiler/eval/scope.hpp"

#include <algorithm>

#include "compiler/syntax/limits.hpp"
#include "core/base/error.hpp"

namespace shardcheck {

void Scope::define(const Named& name, Object value) {
  if (!own_.emplace(name.name, std::move(value)).second) {
    throw InputError(name.location, text("`{}` is defined twice", name.name),
                     "each name is defined once: pick a new one");
  }
}

void Scope::define_lazily(const std::vector<Definition>& definitions,
                          std::function<Object(const Definition&)> make) {
  for (const Definition& definition : definitions) {
    if (own_.contains(definition.name)) define(definition, {});
    waiting_[definition.name] = &definition;
  }
  make_ = std::move(make);
}

const Object* Scope::find(const std::string& name) {
  if (const auto found = own_.find(name); found != own_.end()) return &found->second;
  if (const auto found = waiting_.find(name); found != waiting_.end()) {
    const Definition& definition = *found->second;
    if (const auto first = std::ranges::find(being_made_, name); first != being_made_.end()) {
      throw InputError(definition.location, text("these are defined in a circle: {} -> {}",
                                                 join({first, being_made_.end()}, " -> "), name));
    }
    if (being_made_.size() >= limits::nesting) {
      throw InputError(definition.location,
                       text("definitions depend on each other over {} deep", limits::nesting));
    }
    being_made_.push_back(name);
    Object made = make_(definition);
    being_made_.pop_back();
    return &(own_[name] = std::move(made));
  }
  if (vars_) {
    if (const auto found = vars_->find(name); found != vars_->end()) return &found->second;
  }
  if (const auto found = imported_.find(name); found != imported_.end()) return &found->second;
  const Object* outside = outer_ ? outer_->find(name) : nullptr;
  if (!outside || !import_ || !outside->holds_tensor()) return outside;
  Object seen = import_(name, *outside);
  return &(imported_[name] = std::move(seen));
}

const Object* Scope::peek(const std::string& name) const {
  for (const Vars* names : {&own_, vars_}) {
    if (names && names->contains(name)) return &names->at(name);
  }
  return outer_ ? outer_->peek(name) : nullptr;
}

const Object& Scope::get(const std::string& name, const Location& location, NameForm form) {
  if (const Object* found = find(name)) return *found;
  for (const Scope* scope = this; scope; scope = scope->outer_) {
    if (const auto why = scope->withheld_.find(name); why != scope->withheld_.end())
      throw InputError(location, why->second.what(), why->second.hint);
  }
  std::string hint = suggestion(name, visible_names());
  if (hint.empty() && form == NameForm::gradient) {
    hint =
        "grad(PARAM) is for `train.after` and `train.update`, and grad(BLOCK) for a block's "
        "`backward`";
  }
  throw InputError(location, text("unknown name `{}`", name), hint);
}

std::vector<std::string> Scope::visible_names() const {
  std::vector<std::string> names = outer_ ? outer_->visible_names() : std::vector<std::string>{};
  for (const auto& [name, value] : own_) names.push_back(name);
  for (const auto& [name, definition] : waiting_) names.push_back(name);
  if (vars_) {
    for (const auto& [name, value] : *vars_) names.push_back(name);
  }
  return names;
}

}  // namespace shardcheck
