#include "sim/fusion/blocked_attention.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "sim/fusion/attention_pattern.hpp"

namespace shardcheck {
namespace {

// Fewer scores for each head stay in the cache as they are.
constexpr int64_t least_scores = int64_t{1} << 13;

bool has_many_scores(const Program& program, const Instruction& instruction) {
  if (instruction.result == no_register) return false;
  const TensorType& type = program.registers[instruction.result].type;
  return type.ndim() >= 2 && type.count() > 0 &&
         type.shape.back() * type.shape[type.ndim() - 2] >= least_scores;
}

bool has_empty_operand(const Program& program, const AttentionPattern& found) {
  const int v =
      found.out == AttentionPattern::absent ? found.v : program.instructions[found.out].operands[1];
  return std::ranges::any_of(std::array{found.q, v, found.v}, [&](int reg) {
    return reg != AttentionPattern::absent && program.registers[reg].type.count() == 0;
  });
}

class AttentionRewriter {
 public:
  explicit AttentionRewriter(Program& program) : program_(program) {}

  void replace(const AttentionPattern& found) {
    dropped_.insert(found.inner.begin(), found.inner.end());
    if (found.out != AttentionPattern::absent) {
      Instruction& product = program_.instructions[found.out];
      product.action = fused::Attention{.is_masked = found.mask != AttentionPattern::absent};
      product.operands = with_mask({found.q, found.k, product.operands[1]}, found);
    }
    if (found.d_out != AttentionPattern::absent) replace_gradients(found);
  }

  void reschedule() {
    std::set<std::pair<int, int>> issued;
    rewrite_schedule(program_, [&](const Issue& issue, std::vector<Issue>& schedule) {
      if (dropped_.contains(issue.instruction)) return;
      const auto [first, end] = needed_by_.equal_range(issue.instruction);
      for (auto needed = first; needed != end; ++needed) {
        if (issued.emplace(needed->second, issue.microbatch).second)
          schedule.push_back({needed->second, issue.microbatch});
      }
      schedule.push_back(issue);
    });
  }

 private:
  static std::vector<int> with_mask(std::vector<int> operands, const AttentionPattern& found) {
    if (found.mask != AttentionPattern::absent) operands.push_back(found.mask);
    return operands;
  }

  int add(Action action, std::vector<int> operands, int64_t count, int like) {
    const Instruction& model = program_.instructions[like];
    const DType dtype = program_.registers[model.result].type.dtype;
    program_.registers.push_back({.type = {dtype, {count}}, .per_microbatch = true});
    program_.instructions.push_back({.action = std::move(action),
                                     .operands = std::move(operands),
                                     .result = int(program_.registers.size() - 1),
                                     .origin = model.origin});
    return int(program_.instructions.size() - 1);
  }

  // One kernel makes all three, before the first is due, and each product becomes a view of its
  // part.
  void replace_gradients(const AttentionPattern& found) {
    const auto count_of = [&](int reg) { return program_.registers[reg].type.count(); };
    const fused::Attention kernel{.is_masked = found.mask != AttentionPattern::absent,
                                  .gives_gradients = true};
    const int all =
        add(kernel, with_mask({found.q, found.k, found.v, found.d_out}, found),
            count_of(found.q) + count_of(found.k) + count_of(found.v), found.inner.back());
    int64_t start = 0;
    for (const auto& [product, operand] :
         {std::pair(found.d_q, found.q), {found.d_k, found.k}, {found.d_v, found.v}}) {
      start += count_of(operand);
      if (product == AttentionPattern::absent) continue;
      const int part = add(op::Slice{0, start - count_of(operand)},
                           {program_.instructions[all].result}, count_of(operand), product);
      needed_by_.insert({{product, all}, {product, part}});
      program_.instructions[product].action = op::Reshape{};
      program_.instructions[product].operands = {program_.instructions[part].result};
    }
  }

  Program& program_;
  std::set<int> dropped_;
  std::multimap<int, int> needed_by_;
};

}  // namespace

void block_attentions(Program& program) {
  std::optional<ProgramUses> uses;
  std::vector<AttentionPattern> all;
  for (int number = 0; number < int(program.instructions.size()); ++number) {
    if (!has_many_scores(program, program.instructions[number])) continue;
    if (!uses) uses.emplace(program);
    if (std::optional<AttentionPattern> found = match_attention(*uses, number);
        found && !has_empty_operand(program, *found))
      all.push_back(std::move(*found));
  }
  if (all.empty()) return;
  AttentionRewriter rewriter(program);
  for (const AttentionPattern& found : all) rewriter.replace(found);
  rewriter.reschedule();
}

}  // namespace shardcheck
