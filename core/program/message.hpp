#pragma once

#include <memory>

#include "core/base/error.hpp"
#include "core/comm/terms.hpp"
#include "core/ops/device.hpp"
#include "core/program/program.hpp"

namespace shardcheck {

/// One rank's side of a call.
struct Message {
  /// A call whose sizes came from data, as if they had been written out.
  struct Sized {
    Call call;
    TensorType result_type;
  };

  const Instruction* instruction = nullptr;
  Tensor operand;  ///< Null for `recv` and `barrier`.
  const TensorType* result_type = nullptr;
  Tensor result = {};  ///< For the transport to fill in.
  std::shared_ptr<const Sized> sized = {};

  const Call& call() const { return sized ? sized->call : std::get<Call>(instruction->action); }

  /// Reads the sizes of an all_to_all that takes them from data, and leaves only the rows that
  /// travel. Throws InputError if they do not fit the operand or the result.
  void set_sizes(const Tensor& sent, const Tensor& received, Device& device);

  /// Of an all_to_all, with the elements that go to and come from each of its `members`.
  CallTerms terms_with_parts(int members) const;
};

/// Two ranks disagree in the sizes that they took from data. It is bad input to any code that only
/// needs the step to end; the checker makes a finding of it.
class UnequalSizes : public InputError {
 public:
  UnequalSizes() : InputError("matching calls disagree in the sizes that they take from data") {}

  int sender = 0;
  int receiver = 0;
  int64_t sent = 0;  ///< Elements.
  int64_t expected = 0;
  TensorId tensor;  ///< What the receiver's call serves.
  int step = 0;
  Axes axes;
};

}  // namespace shardcheck
