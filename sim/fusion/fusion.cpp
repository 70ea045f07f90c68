#include "sim/fusion/fusion.hpp"

#include <algorithm>
#include <optional>
#include <tuple>

#include "sim/fusion/blocked_attention.hpp"
#include "sim/fusion/one_hot.hpp"
#include "sim/fusion/program_uses.hpp"

namespace shardcheck {
namespace {

constexpr size_t most_links_to_fold = 8;

// Beyond the level 2 cache, making a tensor again for each reader costs less than storing it.
constexpr int64_t least_bytes_to_repeat = int64_t{512} << 10;

FusedKernel kernel_ending_in(const Instruction& reader, Chain chain) {
  if (const auto* reduce = primitive_of<op::Reduce>(reader))
    return fused::Reduce{*reduce, std::move(chain)};
  if (const auto* gather = primitive_of<op::Gather>(reader))
    return fused::Gather{*gather, std::move(chain)};
  return fused::Map{std::move(chain)};
}

class Fuser {
 public:
  explicit Fuser(Program& program)
      : program_(program), uses_(program), folded_(program.instructions.size()) {}

  void run() {
    // Later recipes read the primitives, so these are put in only at the end.
    std::vector<std::tuple<int, FusedKernel, std::vector<int>>> replacements;
    for (const int number : uses_.in_order) {
      const Instruction& instruction = program_.instructions[number];
      const bool reads_folded = std::ranges::any_of(
          instruction.operands, [&](int reg) { return folded_writer(reg).has_value(); });
      if (!reads_folded && !has_foldable_result(number)) continue;
      Recipe recipe = recipe_of(number);
      folded_[number] = has_foldable_result(number) && pays_to_fold(number, recipe);
      if (folded_[number] || !reads_folded) continue;
      FusedKernel kernel = kernel_ending_in(instruction, chain_of(recipe));
      if (primitive_of<op::Gather>(instruction)) recipe.leaves.push_back(instruction.operands[1]);
      replacements.emplace_back(number, std::move(kernel), std::move(recipe.leaves));
    }
    for (auto& [number, kernel, operands] : replacements) {
      program_.instructions[number].action = std::move(kernel);
      program_.instructions[number].operands = std::move(operands);
    }
    rewrite_schedule(program_, [&](const Issue& issue, std::vector<Issue>& schedule) {
      if (!folded_[issue.instruction]) schedule.push_back(issue);
    });
  }

 private:
  // The registers that a chain reads, and its Map instructions in order.
  struct Recipe {
    std::vector<int> leaves;
    std::vector<int> maps;
  };

  const Register& result_of(int number) const {
    return program_.registers[program_.instructions[number].result];
  }
  const op::Map* map_of(int number) const {
    return primitive_of<op::Map>(program_.instructions[number]);
  }

  std::optional<int> folded_writer(int reg) const {
    const std::vector<int>& writers = uses_.writers[reg];
    return writers.size() == 1 && folded_[writers[0]] ? std::optional(writers[0]) : std::nullopt;
  }

  void include(int reg, Recipe& recipe) const {
    const std::optional<int> writer = folded_writer(reg);
    if (!writer && !contains(recipe.leaves, reg)) recipe.leaves.push_back(reg);
    if (!writer || contains(recipe.maps, *writer)) return;
    for (const int operand : program_.instructions[*writer].operands) include(operand, recipe);
    recipe.maps.push_back(*writer);
  }

  Recipe recipe_of(int number) const {
    const std::vector<int>& operands = program_.instructions[number].operands;
    Recipe recipe;
    for (size_t i = 0; i < (map_of(number) ? operands.size() : 1); ++i)
      include(operands[i], recipe);
    if (map_of(number)) recipe.maps.push_back(number);
    return recipe;
  }

  // Storing the result must not round it, and each reader must be able to end a chain.
  bool has_foldable_result(int number) const {
    const op::Map* map = map_of(number);
    if (!map || !is_floating(map->compute)) return false;
    const int reg = program_.instructions[number].result;
    const Register& result = program_.registers[reg];
    const bool is_exact = result.type.dtype == map->compute;
    if (!(is_exact || function_info(map->function).compares) || is_persistent(result.storage) ||
        uses_.writers[reg].size() > 1 || uses_.readers[reg].empty() || result.type.count() == 0 ||
        (uses_.issues[number].count > 1 && !result.per_microbatch))
      return false;
    return std::ranges::all_of(uses_.readers[reg], [&](int reader) {
      if (uses_.issues[reader].count != uses_.issues[number].count ||
          uses_.issues[reader].first_microbatch != uses_.issues[number].first_microbatch)
        return false;
      if (const op::Map* next = map_of(reader))
        return next->compute == map->compute && result_of(reader).type.shape == result.type.shape;
      const Instruction& instruction = program_.instructions[reader];
      return is_exact && (primitive_of<op::Reduce>(instruction) ||
                          (primitive_of<op::Gather>(instruction) &&
                           result_of(reader).type.count() < result.type.count()));
    });
  }

  bool pays_to_fold(int number, const Recipe& recipe) const {
    const std::vector<int>& readers = uses_.readers[program_.instructions[number].result];
    size_t until = 0;
    for (const int reader : readers) until = std::max(until, uses_.issues[reader].last);
    if (recipe.maps.size() > most_links_to_fold ||
        !std::ranges::all_of(recipe.leaves, [&](int leaf) {
          return uses_.stays_unchanged(leaf, uses_.issues[number].first, until);
        }))
      return false;
    const TensorType& type = result_of(number).type;
    const auto is_large = [&](int leaf) {
      return program_.registers[leaf].type.count() == type.count();
    };
    return readers.size() == 1 || (type.bytes() >= least_bytes_to_repeat &&
                                   std::ranges::count_if(recipe.leaves, is_large) <= 1 &&
                                   std::ranges::all_of(recipe.maps, [&](int map) {
                                     return function_info(map_of(map)->function).is_cheap;
                                   }));
  }

  Chain chain_of(const Recipe& recipe) const {
    const int last = recipe.maps.back();
    Chain chain{map_of(last)->compute, result_of(last).type.shape};
    std::vector<int> values = recipe.leaves;
    for (const int map : recipe.maps) {
      const Instruction& instruction = program_.instructions[map];
      Chain::Link& link = chain.links.emplace_back();
      link.function = map_of(map)->function;
      for (size_t i = 0; i < link.operands.size(); ++i) {
        const int reg = instruction.operands[i < instruction.operands.size() ? i : 0];
        link.operands[i] = int(std::ranges::find(values, reg) - values.begin());
      }
      values.push_back(instruction.result);
    }
    share_tiles(chain, int(recipe.leaves.size()));
    return chain;
  }

  // A link overwrites an operand that no later one needs, so that few tiles are in the cache.
  static void share_tiles(Chain& chain, int leaves) {
    for (auto link = chain.links.begin(); link != chain.links.end(); ++link) {
      link->tile = leaves + int(link - chain.links.begin());
      for (const int value : link->operands) {
        if (std::none_of(link + 1, chain.links.end(), [&](const Chain::Link& later) {
              return std::ranges::count(later.operands, value) > 0;
            }))
          link->tile = value < leaves ? value : chain.links[value - leaves].tile;
      }
    }
  }

  Program& program_;
  ProgramUses uses_;
  std::vector<bool> folded_;
};

}  // namespace

void fuse(Program& program, int microbatches) {
  block_attentions(program);
  spell_out_one_hots(program, least_bytes_to_repeat);
  Fuser(program).run();
  program.plan_slots(microbatches);
}

}  // namespace shardcheck
