#pragma once

#include "checker/result/value_summary.hpp"
#include "checker/scripts/script_run.hpp"

// Putting a script's pieces together by their positions, and asking the Judge about them.
namespace shardcheck::scripts {

using Layout = std::map<std::pair<int, std::string>, Place>;

/// Which tensor of which step. They sort in the order in which a run comes to them.
struct Moment {
  int step = 0;
  Role role = Role::initial;
  std::string name = {};
  std::string state = {};

  auto operator<=>(const Moment&) const = default;
  /// As a report lists it: `grad(w)`, `w` or `exp_avg(w)`.
  TensorId id() const;
  /// As a sentence names it: "grad(w)", "the updated w".
  std::string subject(Slot::Kind kind) const;
};

using Pieces = std::vector<const Piece*>;

/// By the names of `layout`. A slot that it does not place keeps its own name.
std::map<Moment, Pieces> pieces_by_moment(const ScriptRun& run, const Layout& layout);

struct Whole {
  Tensor values = {};  ///< Null unless the pieces cover all of it.
  bool has_unequal_replicas = false;
};

/// Of replicas the first counts, unless `terms` says that they are to be averaged and multiplied.
/// Where pieces only overlap, as two stages' parts of a tied param do, the value that is farthest
/// from `standard` counts.
Whole assemble(const ScriptRun& run, const Pieces& pieces, const Layout& layout, const Shape& shape,
               int64_t terms = 0, const Tensor& standard = {});

/// What a float64 run may be off by, as a share of a tensor. It is above rounding, because scripts
/// add constants such as 1e-8 to counts that differ between the mesh and one rank.
constexpr double widened_share = 1e-8;

/// The Judge's ruling on `got`, with `rounding` allowed beside the floor of `precision`.
Margin margin_of(const Tensor& got, const Tensor& expected, DType precision, double rounding = 0);

inline bool holds(const Margin& margin) { return margin.error <= margin.bound; }

/// The constant that makes `got` of `expected`, if there is one.
std::optional<double> factor_between(const Tensor& got, const Tensor& expected);

/// Whether two numbers of a float64 run agree.
bool are_close(double first, double second);

}  // namespace shardcheck::scripts
