#include "sim/fusion.hpp"

#include <algorithm>
#include <optional>

#include "sim/one_hot.hpp"

namespace shardcheck {
namespace {

constexpr size_t most_links_to_fold = 8;

// Far beyond the caches, it costs less to make a tensor again for each reader than to store it.
constexpr int64_t least_bytes_to_repeat = int64_t{32} << 20;

template <class Primitive>
const Primitive* primitive_of(const Instruction& instruction) {
  const auto* op = std::get_if<Op>(&instruction.action);
  return op ? std::get_if<Primitive>(op) : nullptr;
}

bool is_comparison(Function function) {
  return function >= Function::eq && function <= Function::le;
}

bool is_cheap(Function function) {
  using enum Function;
  return function <= exp || (function >= add && function <= mul) || function >= maximum;
}

class Fuser {
 public:
  explicit Fuser(Program& program)
      : program_(program),
        issues_(program.instructions.size()),
        uses_(program.registers.size()),
        folded_(program.instructions.size()) {
    for (size_t position = 0; position < program.schedule.size(); ++position) {
      const Issue& issue = program.schedule[position];
      Issues& own = issues_[issue.instruction];
      if (own.count++ == 0) {
        own = {1, position, position, issue.microbatch};
        note_uses(issue.instruction);
      }
      own.last = position;
    }
  }

  Chains run() {
    Chains chains;
    std::vector<std::pair<int, std::vector<int>>> new_operands;
    for (const int number : in_order_) {
      const Instruction& instruction = program_.instructions[number];
      const bool reads_folded = std::ranges::any_of(
          instruction.operands, [&](int reg) { return folded_writer(reg).has_value(); });
      if (!reads_folded && !has_foldable_result(number)) continue;
      Recipe recipe = recipe_of(number);
      folded_[number] = has_foldable_result(number) && pays_to_fold(number, recipe);
      if (folded_[number] || !reads_folded) continue;
      chains[number] = chain_of(recipe);
      if (primitive_of<op::Gather>(instruction)) recipe.leaves.push_back(instruction.operands[1]);
      new_operands.emplace_back(number, std::move(recipe.leaves));
    }
    for (auto& [number, operands] : new_operands)
      program_.instructions[number].operands = std::move(operands);
    const auto is_folded = [&](const Issue& issue) { return bool(folded_[issue.instruction]); };
    program_.setup_length -= size_t(
        std::count_if(program_.schedule.begin(),
                      program_.schedule.begin() + int64_t(program_.setup_length), is_folded));
    std::erase_if(program_.schedule, is_folded);
    return chains;
  }

 private:
  struct Issues {
    int count = 0;
    size_t first = 0;
    size_t last = 0;
    int first_microbatch = 0;
  };

  struct Uses {
    std::vector<int> writers;
    std::vector<int> readers;
  };

  // The registers that a chain reads, and its Map instructions in order.
  struct Recipe {
    std::vector<int> leaves;
    std::vector<int> maps;
  };

  void note_uses(int number) {
    const Instruction& instruction = program_.instructions[number];
    in_order_.push_back(number);
    for (const int reg : instruction.operands) {
      std::vector<int>& readers = uses_[reg].readers;
      if (readers.empty() || readers.back() != number) readers.push_back(number);
    }
    if (instruction.result != no_register) uses_[instruction.result].writers.push_back(number);
  }

  const Register& result_of(int number) const {
    return program_.registers[program_.instructions[number].result];
  }
  const op::Map* map_of(int number) const {
    return primitive_of<op::Map>(program_.instructions[number]);
  }

  std::optional<int> folded_writer(int reg) const {
    const std::vector<int>& writers = uses_[reg].writers;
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
    if (!(is_exact || is_comparison(map->function)) || is_persistent(result.storage) ||
        uses_[reg].writers.size() > 1 || uses_[reg].readers.empty() || result.type.count() == 0 ||
        (issues_[number].count > 1 && !result.per_microbatch))
      return false;
    return std::ranges::all_of(uses_[reg].readers, [&](int reader) {
      if (issues_[reader].count != issues_[number].count ||
          issues_[reader].first_microbatch != issues_[number].first_microbatch)
        return false;
      if (const op::Map* next = map_of(reader))
        return next->compute == map->compute && result_of(reader).type.shape == result.type.shape;
      const Instruction& instruction = program_.instructions[reader];
      return is_exact && (primitive_of<op::Reduce>(instruction) ||
                          (primitive_of<op::Gather>(instruction) &&
                           result_of(reader).type.count() < result.type.count()));
    });
  }

  bool stays_unchanged(int leaf, size_t from, size_t until) const {
    const std::vector<int>& writers = uses_[leaf].writers;
    if (writers.size() == 1 && program_.registers[leaf].per_microbatch) return true;
    return std::ranges::all_of(writers, [&](int writer) {
      return issues_[writer].last < from || issues_[writer].first > until;
    });
  }

  bool pays_to_fold(int number, const Recipe& recipe) const {
    const std::vector<int>& readers = uses_[program_.instructions[number].result].readers;
    size_t until = 0;
    for (const int reader : readers) until = std::max(until, issues_[reader].last);
    if (recipe.maps.size() > most_links_to_fold ||
        !std::ranges::all_of(recipe.leaves, [&](int leaf) {
          return stays_unchanged(leaf, issues_[number].first, until);
        }))
      return false;
    const TensorType& type = result_of(number).type;
    const auto is_large = [&](int leaf) {
      return program_.registers[leaf].type.count() == type.count();
    };
    return readers.size() == 1 || (type.bytes() >= least_bytes_to_repeat &&
                                   std::ranges::count_if(recipe.leaves, is_large) <= 1 &&
                                   std::ranges::all_of(recipe.maps, [&](int map) {
                                     return is_cheap(map_of(map)->function);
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
  std::vector<Issues> issues_;
  std::vector<Uses> uses_;
  std::vector<int> in_order_;
  std::vector<bool> folded_;
};

}  // namespace

Chains fuse(Program& program, int microbatches) {
  spell_out_one_hots(program, least_bytes_to_repeat);
  Chains chains = Fuser(program).run();
  program.plan_slots(microbatches);
  return chains;
}

}  // namespace shardcheck
