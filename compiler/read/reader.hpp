#pragma once

#include <map>
#include <string>
#include <vector>

#include "compiler/spec/spec.hpp"

namespace shardcheck {

// Small readers that the parts of a spec share. Each names the value's key in its errors.

/// Requires a map with no keys but these.
void check_keys(const Yaml& map, const std::vector<std::string>& known);
const Yaml& required(const Yaml& map, std::string_view key);
const std::vector<Yaml>& entries_of(const Yaml& map);

/// A list's items, or the one value that stands for a list.
std::vector<Yaml> one_or_many(const Yaml& value);

/// Whether the value is empty, `null` or `none`.
bool is_none(const Yaml& value);

DType floating_type_of(const Yaml& value);
std::string word_of(const Yaml& value);
std::vector<Named> names_of(const Yaml& value);

/// A word that an expression would read back as a name.
Named read_name(const Yaml& word);

/// The index of the value among `choices`, in any letter case.
int choice_of(const Yaml& value, const std::vector<std::string>& choices);

/// The key of a map's value, as a scalar of its own.
Yaml key_as_value(const Yaml& value);

/// Reads values that may use the spec's `vars` and `size(axis)`.
class ValueReader {
 public:
  explicit ValueReader(const Spec& spec) : spec_(spec) {}

  const Spec& spec() const { return spec_; }

  Object evaluate(const Expr& expr) const;
  double number(const Yaml& value) const;
  int64_t integer(const Yaml& value, int64_t least, int64_t most) const;
  bool boolean(const Yaml& value) const;

  /// A number of bytes, such as `80GiB`, `1.5 GB` or `2 * hidden`.
  double bytes(const Yaml& value) const;

  /// A number, perhaps followed by one of the `units`, in any letter case.
  double quantity(const Yaml& value, const std::map<std::string, double>& units) const;

  /// Such as `2.5`, `300ms` or `5 us`.
  double seconds(const Yaml& value) const;

  int axis(const Yaml& value) const;
  Axes axes(const Yaml& value) const;

 private:
  const Spec& spec_;
};

PlacementRule read_placement(const Yaml& value, std::string pattern, const ValueReader& reader);

/// A map from name patterns to placements.
std::vector<PlacementRule> read_placements(const Yaml& map, const ValueReader& reader);

std::vector<Definition> read_definitions(const Yaml& map);
Steps read_steps(const Yaml& list, const ValueReader& reader);
Step read_step(const Yaml& entry, const ValueReader& reader);
Module read_module(const Yaml& map, const ValueReader& reader);
Pipeline read_pipeline(const Yaml& map, const ValueReader& reader);

/// A list of lists of passes, or the name of a CSV file that PyTorch has written.
WrittenSchedule read_written_schedule(const Yaml& value);

/// Throws InputError unless a written schedule has each pass once, after those of its own stage
/// that it needs.
void check_written_schedule(const Spec& spec);

Train read_train(const Yaml& map, const ValueReader& reader);
Hardware read_hardware(Yaml map, const ValueReader& reader);
Expectations read_expectations(const Yaml& map, const Yaml& document, const ValueReader& reader);

/// Whether the `when` of a case of `expect` holds. Throws InputError if it never can. If it takes
/// settings that the spec does not make by itself, that is added to `notes`.
bool case_applies(const Yaml& when, const Yaml& document, const ValueReader& reader,
                  std::vector<std::string>& notes);

}  // namespace shardcheck
