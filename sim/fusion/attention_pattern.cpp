#include "sim/fusion/attention_pattern.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

namespace shardcheck {
namespace {

constexpr int absent = AttentionPattern::absent;

// As in "ab,bc->ac", for a product of stacks of matrices; empty for any other.
std::string form_of(const Instruction& instruction) {
  const auto* contract = primitive_of<op::Contract>(instruction);
  if (!contract || contract->result.size() < 2) return {};
  const auto stack_end = contract->result.end() - 2;
  std::vector<int> named;
  std::string form;
  for (const auto& [labels, then] :
       {std::pair(&contract->left, ","), {&contract->right, "->"}, {&contract->result, ""}}) {
    if (labels->size() != contract->result.size() ||
        !std::equal(contract->result.begin(), stack_end, labels->begin()))
      return {};
    for (const int label : std::span(*labels).last(2)) {
      if (!contains(named, label)) named.push_back(label);
      form += char('a' + (std::ranges::find(named, label) - named.begin()));
    }
    form += then;
  }
  return form;
}

// Each step gives the operands of what made a register, if that is what it asks for. Otherwise it
// gives `absent`, which fails every later step.
class AttentionMatcher {
 public:
  AttentionMatcher(const ProgramUses& uses, int weights)
      : uses_(uses),
        program_(uses.program),
        weights_(weights),
        type_(program_.registers[weights].type) {}

  std::optional<AttentionPattern> run() {
    if (!match_forward()) return {};
    found_.out = product_reading(weights_, "ab,bc->ac", weights_, absent);
    for (const int reader : uses_.readers[raised_]) {
      if (is_map(reader, Function::mul) && !match_backward(program_.instructions[reader].result))
        return {};
    }
    return is_closed() ? std::optional(found_) : std::nullopt;
  }

 private:
  using Operands = std::array<int, 3>;

  bool match_forward() {
    const Operands quotient = of_map(weights_, Function::div);
    raised_ = quotient[0];
    total_ = quotient[1];
    if (!same(reduced_rows(total_, Reduction::sum), raised_)) return false;
    const Operands shifted = of_map(of_map(raised_, Function::exp)[0], Function::sub);
    int scores = shifted[0];
    if (!same(reduced_rows(shifted[1], Reduction::max), scores)) return false;
    if (const Operands masked = of_map(scores, Function::where); masked[0] != absent) {
      const TensorType matrix{DType::boolean, {type_.shape.end() - 2, type_.shape.end()}};
      if (!is_constant(masked[2], -HUGE_VAL) || program_.registers[masked[0]].type != matrix)
        return false;
      found_.mask = masked[0];
      scores = masked[1];
    }
    const Operands factors = of_product(scores, "ab,cb->ac");
    found_.q = factors[0];
    found_.k = factors[1];
    return found_.q != absent;
  }

  // `d_scores` is (d_weights / total + sum(d_weights * -(weights / total))) * raised.
  bool match_backward(int d_scores) {
    const Operands product = of_map(d_scores, Function::mul);
    const Operands terms = of_map(product[0], Function::add);
    const Operands direct = of_map(terms[0], Function::div);
    const Operands through_total = of_map(reduced_rows(terms[1], Reduction::sum), Function::mul);
    const Operands share = of_map(of_map(through_total[1], Function::neg)[0], Function::div);
    const Operands factors = of_product(direct[0], "ab,cb->ac");
    if (product[1] != raised_ || direct[1] != total_ || !same(through_total[0], direct[0]) ||
        share[0] != weights_ || share[1] != total_ || factors[0] == absent ||
        found_.d_out != absent)
      return false;
    found_.d_out = factors[0];
    found_.v = factors[1];
    if (found_.mask != absent) {
      if (uses_.readers[d_scores].size() != 1) return false;
      const int unmasked = d_scores;
      d_scores = program_.instructions[uses_.readers[unmasked][0]].result;
      const Operands masked = of_map(d_scores, Function::where);
      if (masked[0] != found_.mask || masked[1] != unmasked || !is_constant(masked[2], 0))
        return false;
    }
    found_.d_q = product_reading(d_scores, "ab,bc->ac", d_scores, found_.k);
    found_.d_k = product_reading(d_scores, "ab,ac->cb", found_.q, d_scores);
    found_.d_v = product_reading(weights_, "ab,ac->bc", weights_, found_.d_out);
    // All three are made when the first is due, and only from then on is `v` sure to be there.
    return found_.d_v == absent ||
           uses_.issues[found_.d_v].first > uses_.issues[writer_of(direct[0])].first;
  }

  // Nothing else needs what is left out, and what it is made from is still there at the end.
  bool is_closed() const {
    size_t from = program_.schedule.size();
    size_t until = 0;
    for (const int number : found_.inner) {
      from = std::min(from, uses_.issues[number].first);
      const int result = program_.instructions[number].result;
      if (contains({found_.v, found_.d_out}, result)) return false;
      for (const int reader : uses_.readers[result]) {
        until = std::max(until, uses_.issues[reader].last);
        const bool ends_it = contains({found_.out, found_.d_q, found_.d_k, found_.d_v}, reader);
        if (!ends_it && !contains(found_.inner, reader)) return false;
        if (reader == found_.out && program_.instructions[reader].operands[1] == result)
          return false;
      }
    }
    return std::ranges::all_of(
        std::array{found_.q, found_.k, found_.mask, found_.v, found_.d_out},
        [&](int reg) { return reg == absent || uses_.stays_unchanged(reg, from, until); });
  }

  static bool same(int a, int b) { return a != absent && a == b; }

  int writer_of(int reg) const {
    if (reg == absent || uses_.writers[reg].size() != 1) return absent;
    return program_.registers[reg].per_microbatch ? uses_.writers[reg][0] : absent;
  }

  template <class Primitive>
  const Primitive* maker_of(int reg) const {
    const int writer = writer_of(reg);
    return writer == absent ? nullptr : primitive_of<Primitive>(program_.instructions[writer]);
  }

  Operands take_if(bool fits, int reg) {
    Operands operands{absent, absent, absent};
    if (!fits || program_.registers[reg].type.dtype != type_.dtype) return operands;
    found_.inner.push_back(writer_of(reg));
    std::ranges::copy(program_.instructions[writer_of(reg)].operands, operands.begin());
    return operands;
  }

  bool is_map(int number, Function function) const {
    const auto* map = primitive_of<op::Map>(program_.instructions[number]);
    return map && *map == op::Map{function, type_.dtype};
  }

  bool is_like_weights(int reg) const {
    return writer_of(reg) != absent && program_.registers[reg].type == type_;
  }

  Operands of_map(int reg, Function function) {
    return take_if(is_like_weights(reg) && is_map(writer_of(reg), function), reg);
  }

  Operands of_product(int reg, std::string_view form) {
    return take_if(is_like_weights(reg) && form_of(program_.instructions[writer_of(reg)]) == form,
                   reg);
  }

  // The tensor whose rows were reduced and then stretched again to make `reg`.
  int reduced_rows(int reg, Reduction reduction) {
    const int last = type_.ndim() - 1;
    if (reg == absent || program_.registers[reg].type.ndim() != type_.ndim()) return absent;
    while (const auto* arrange = maker_of<op::Arrange>(reg)) {
      if (int(arrange->sources.size()) < last) return absent;
      for (int dim = 0; dim < int(arrange->sources.size()); ++dim) {
        if (arrange->sources[dim] != (dim < last ? dim : -1)) return absent;
      }
      reg = take_if(true, reg)[0];
    }
    const auto* reduce = maker_of<op::Reduce>(reg);
    return take_if(reduce && *reduce == op::Reduce{reduction, {last}} &&
                       program_.registers[reg].type.ndim() == last,
                   reg)[0];
  }

  bool is_constant(int reg, double value) const {
    const auto* full = maker_of<op::Full>(reg);
    return full && is_floating(program_.registers[reg].type.dtype) && full->real == value;
  }

  // An `absent` right operand stands for any.
  int product_reading(int reg, std::string_view form, int left, int right) const {
    for (const int reader : uses_.readers[reg]) {
      const Instruction& product = program_.instructions[reader];
      if (form_of(product) == form && product.operands[0] == left &&
          (right == absent || product.operands[1] == right))
        return reader;
    }
    return absent;
  }

  const ProgramUses& uses_;
  const Program& program_;
  int weights_;
  const TensorType& type_;
  int raised_ = absent;
  int total_ = absent;
  AttentionPattern found_;
};

}  // namespace

std::optional<AttentionPattern> match_attention(const ProgramUses& uses, int number) {
  const Instruction& instruction = uses.program.instructions[number];
  if (!primitive_of<op::Map>(instruction) || uses.issues[number].count == 0) return {};
  const TensorType& type = uses.program.registers[instruction.result].type;
  if (type.ndim() < 2 || !is_floating(type.dtype)) return {};
  return AttentionMatcher(uses, instruction.result).run();
}

}  // namespace shardcheck
