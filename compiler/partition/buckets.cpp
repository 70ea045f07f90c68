#include "compiler/partition/buckets.hpp"

#include <algorithm>
#include <set>

namespace shardcheck {
namespace {

using Sequence = SpmdProgram::Sequence;

class Bucketer {
 public:
  Bucketer(SpmdProgram& program, double capacity)
      : program_(program), capacity_(capacity), taken_(program.instructions.size()) {}

  void fill(Sequence& sequence) {
    for (size_t first = 0; first < sequence.size(); ++first) {
      // Once a bucket has moved on, another instruction stands in its first call's place.
      while (is_candidate(sequence[first]))
        gathers_stored_param(at(sequence[first])) ? pull_forward(sequence, first)
                                                  : push_back(sequence, first);
    }
  }

 private:
  SpmdInstruction& at(int number) { return program_.instructions[number]; }

  bool is_candidate(int number) {
    return at(number).moves_param && at(number).call() && !is_transfer(at(number).call()->kind) &&
           !taken_[number];
  }
  bool is_grouped(int number) { return at(number).call() && at(number).call()->grouped_with_next; }
  bool gathers_stored_param(const SpmdInstruction& call) const {
    return is_persistent(program_.values[call.operands[0]].storage);
  }
  const TensorType& type_of(int number) { return program_.values[at(number).result].type; }

  bool joins(int first, int other) {
    if (!is_candidate(other)) return false;
    const Call& a = *at(first).call();
    const Call& b = *at(other).call();
    return a.kind == b.kind && a.axes == b.axes && a.op == b.op &&
           at(first).stages == at(other).stages && type_of(first).dtype == type_of(other).dtype &&
           gathers_stored_param(at(first)) == gathers_stored_param(at(other)) &&
           at(first).finishes_gradient == at(other).finishes_gradient;
  }

  void tie(const Sequence& bucket) {
    for (const int number : bucket) {
      taken_[number] = true;
      std::get<Call>(at(number).action).grouped_with_next = number != bucket.back();
    }
  }

  // A stored param is there from the start, so its gather can be made early, with the first one's.
  void pull_forward(Sequence& sequence, size_t first) {
    Sequence bucket;
    Sequence passed;
    size_t end = first;
    for (double bytes = 0; end < sequence.size() && bytes < capacity_; ++end) {
      const bool is_member = joins(sequence[first], sequence[end]);
      (is_member ? bucket : passed).push_back(sequence[end]);
      if (is_member) bytes += double(type_of(sequence[end]).bytes());
    }
    tie(bucket);
    std::ranges::copy(passed, std::ranges::copy(bucket, sequence.begin() + int(first)).out);
  }

  // Any other call waits for the last of its bucket, and so does whatever uses its result.
  void push_back(Sequence& sequence, size_t first) {
    Sequence passed;
    Sequence bucket;
    Sequence delayed;
    std::set<int> late;
    double bytes = 0;
    for (size_t i = first; i < sequence.size() && bytes < capacity_; ++i) {
      const SpmdInstruction& next = at(sequence[i]);
      const bool waits =
          late.contains(next.result) ||
          std::ranges::any_of(next.operands, [&](int value) { return late.contains(value); });
      // Delaying a call or a block could change the order of calls between stages.
      if (waits && (next.block || (next.call() && (!next.moves_param || taken_[sequence[i]]))))
        break;
      const bool is_member = !waits && joins(sequence[first], sequence[i]);
      const bool announces_next = std::holds_alternative<action::Mark>(next.action) &&
                                  !next.block && lists_late_op(sequence, i, late);
      (is_member ? bucket : waits || announces_next ? delayed : passed).push_back(sequence[i]);
      if (is_member) bytes += double(type_of(sequence[i]).bytes());
      if ((is_member || waits) && next.result != no_register) late.insert(next.result);
    }
    // A group of calls that the search stopped in stays together.
    for (const size_t end = delayed.size(); !passed.empty() && is_grouped(passed.back());
         passed.pop_back())
      delayed.insert(delayed.begin() + int(end), passed.back());
    tie(bucket);
    std::ranges::copy(
        delayed,
        std::ranges::copy(bucket, std::ranges::copy(passed, sequence.begin() + int(first)).out)
            .out);
  }

  // Whether the op that a mark lists begins, after its constants, with a value that comes late.
  bool lists_late_op(const Sequence& sequence, size_t mark, const std::set<int>& late) {
    for (size_t i = mark + 1; i < sequence.size(); ++i) {
      const std::vector<int>& operands = at(sequence[i]).operands;
      if (!operands.empty())
        return std::ranges::any_of(operands, [&](int value) { return late.contains(value); });
    }
    return false;
  }

  SpmdProgram& program_;
  double capacity_;
  std::vector<bool> taken_;
};

}  // namespace

void fill_buckets(SpmdProgram& program, double bucket_bytes) {
  if (bucket_bytes <= 0) return;
  Bucketer bucketer(program, bucket_bytes);
  for (Sequence& section : program.sections) bucketer.fill(section);
}

}  // namespace shardcheck
