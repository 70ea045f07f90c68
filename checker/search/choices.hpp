#pragma once

#include "compiler/spec/spec.hpp"
#include "compiler/syntax/settings.hpp"

namespace shardcheck {

/// One way to set some keys, and all the ways that a search tries.
using Options = std::vector<Settings>;

Settings operator+(Settings first, const Settings& second);

/// What a search may vary in a spec. It leaves alone each key that `--set` has pinned.
class Choices {
 public:
  /// Throws InputError if the spec is bad, or has no `hardware`. `document` must outlive it.
  Choices(const Yaml& document, Settings pinned);

  /// What every plan starts from: the pinned settings, and an `expect` without what describes the
  /// spec's own plan, such as counts of calls.
  const Settings& common() const { return common_; }

  /// The spec with the common settings and then these.
  Spec spec_with(const Settings& settings) const;

  /// Every way to give the axes that many ranks in all. Throws InputError if there is none.
  Options meshes(int ranks) const;

  /// None, the spec's own, and every instance of `repeat`, if there is one.
  Options recomputation(const std::optional<std::string>& repeat) const;

  // For a spec on one of those meshes. The first two go from the least memory to the most.

  Options sharding(const Spec& on_mesh) const;
  Options microbatches(const Spec& on_mesh) const;
  /// GPipe is left out: it takes the time of 1F1B, and more memory.
  Options schedules(const Spec& on_mesh) const;

 private:
  bool is_pinned(std::string_view key) const;
  Options unpinned(const std::vector<std::vector<std::string>>& assignments) const;

  const Yaml& document_;
  Settings pinned_;
  Settings common_;
  Spec own_;
};

}  // namespace shardcheck
