#pragma once

#include "checker/scripts/wholes.hpp"
#include "core/base/finding.hpp"

// What a script's ranks do with data, random numbers and checkpoints. None of it needs a reference.
namespace shardcheck::scripts {

/// "FSDP2 over 2 x tensor parallel over 2". `layout` shows what the script does by hand.
std::string plan_of(const ScriptRun& run, const Layout& layout);

/// Ranks whose gradients are averaged, and which compute the same from the same samples.
std::optional<Finding> find_same_data(const ScriptRun& widened, const Layout& layout);

/// Ranks that share the work on one sample, and whose models are given other inputs. Sequence
/// parallelism does that rightly, so it only explains a fault that is found otherwise.
std::optional<Finding> find_different_data(const ScriptRun& widened);

/// Local batch norm, one dropout mask on all replicas, and optimizer state that is not restored.
std::vector<Finding> find_usual_choices(const ScriptRun& written);

/// Whether it is a race between two files of a library, and its adapter knows of that one.
bool is_known_race(const Finding& finding, const ScriptRun& written);

Finding zero_gradients_warning(const ScriptRun& widened);

/// Whether these two ranks have drawn other dropout masks.
bool have_other_masks(const ScriptRun& written, int first, int second);

}  // namespace shardcheck::scripts
