#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/comm/source_line.hpp"
#include "core/mesh/mesh.hpp"
#include "core/tensor/tensor.hpp"

// What one run of a script has left beside its calls. docs/records.md describes the files.
namespace shardcheck::scripts {

/// What all events have.
struct Event {
  int rank = 0;
  int step = 0;
  SourceLine source = {};
};

/// A param or a buffer, as one rank knows it.
struct Slot : Event {
  enum class Kind : uint8_t { param, buffer, loose };  ///< A loose one belongs to no module.

  std::string name = {};
  Kind kind = Kind::param;
  Shape shape = {};
  std::vector<int> holders = {};  ///< The ranks that a wrapper or a mesh says have this tensor.
  SourceLine named_at = {};       ///< Where its module was put into another.
};

/// In the order in which a step comes to them.
enum class Role : uint8_t {
  initial,
  raw,       ///< The gradient as the last backward pass has left it.
  gradient,  ///< The gradient as the optimizer applies it.
  state,     ///< The optimizer's.
  updated,
};

/// One rank's values of a slot. `values` and `positions` are keys of the store.
struct Piece : Event {
  std::string name = {};
  Role role = Role::initial;
  std::string state = {};  ///< Which of the optimizer's tensors it is: `exp_avg`, say, or `master`.
  std::string values = {};
  std::string positions = {};  ///< Within the slot's tensor; empty if the rank has all of it.
  /// If not 0, the tensor is the mean of the pieces that share a position, times this.
  int64_t partial = 0;
  std::optional<double> rate = {};
};

/// Where one rank's slot lies in a tensor of the reference.
struct Place {
  std::string whole;
  std::string positions = {};  ///< Empty if it is all of it.
  bool is_guess = false;       ///< Only the order of the ranks says so.
};

/// One number for each row of what a module has returned.
struct Output : Event {
  std::string name = {};
  std::string values = {};
  Shape shape = {};
  std::string model = {};  ///< For a whole model's output, a digest of its layers.
};

struct Loss : Event {
  double value = 0;
};

/// Something that the script did, which may explain a finding. `what` says which fields it has.
struct Clue : Event {
  std::string what = {};
  std::string word = {};                ///< A name, a kind, a digest or a reason.
  std::vector<std::string> names = {};  ///< Of params.
  std::vector<int> ranks = {};
  double number = 0;   ///< A factor, a count or a flag.
  int64_t set_at = 0;  ///< The line that has set the variable `word`.
};

struct ScriptRun {
  std::string folder = {};
  Mesh mesh = {};
  int steps = 0;  ///< The most that a rank has completed.
  bool is_cut = false;
  std::map<std::pair<int, std::string>, Slot> slots = {};  ///< By rank and name.
  std::vector<Piece> pieces = {};
  std::vector<Output> outputs = {};
  std::vector<Loss> losses = {};
  std::vector<Clue> clues = {};  ///< Rank by rank, in the order in which they happened.
  std::map<std::pair<int, std::string>, Place> layout =
      {};  ///< A reference's, for the mesh's slots.

  int world() const { return mesh.rank_count(); }
  const Slot& slot_of(const Piece& piece) const { return slots.at({piece.rank, piece.name}); }

  /// Those of one kind, and if `step` is given, of that step.
  std::vector<const Clue*> clues_of(std::string_view what, std::optional<int> step = {}) const;

  /// For each rank that has one, the sum of the losses that it has run backward from.
  std::map<int, double> losses_in(int step) const;

  /// The axes on which two ranks differ. Empty if the mesh has only one.
  std::string axis_between(int first, int second) const;

  Tensor load(const std::string& key) const;
};

/// Throws InputError if the files are damaged.
ScriptRun read_script_run(const std::string& folder, const Mesh& mesh);

}  // namespace shardcheck::scripts
