#include "real/conform/script.hpp"

#include <cmath>

#include "core/base/error.hpp"
#include "core/base/hash.hpp"
#include "core/tensor/elements.hpp"

namespace shardcheck::real {
namespace {

class Results final : public Sink {
 public:
  void observe(int trial, int /*microbatch*/, int rank, const Tensor& piece) override {
    tensors[{trial, rank}] = piece;
  }

  std::map<std::pair<int, int>, Tensor> tensors;
};

template <class T>
int64_t count_wrong(const Tensor& got, const Tensor& expected, double tolerance) {
  const std::vector<T> a = values_of<T>(got);
  const std::vector<T> b = values_of<T>(expected);
  double largest = 0;
  for (const T value : b) {
    if (std::isfinite(double(value))) largest = std::max(largest, std::fabs(double(value)));
  }
  int64_t wrong = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    const bool is_near = tolerance > 0 && std::fabs(double(a[i] - b[i])) <= tolerance * largest;
    const bool both_nan = std::isnan(double(a[i])) && std::isnan(double(b[i]));
    wrong += a[i] == b[i] || is_near || both_nan ? 0 : 1;
  }
  return wrong;
}

}  // namespace

Script::Script(int ranks) {
  programs_.mesh = Mesh({"ranks"}, {ranks});
  programs_.origins.emplace_back();
  for (int rank = 0; rank < ranks; ++rank) {
    programs_.distinct.emplace_back().ranks = {rank};
    programs_.program_of_rank.push_back(rank);
  }
}

void Script::append(int rank, Instruction instruction) {
  Program& program = programs_.distinct[rank];
  program.schedule.push_back({int(program.instructions.size())});
  program.instructions.push_back(std::move(instruction));
}

int Script::feed(int rank, const Tensor& values) {
  sources_.push_back(values);
  const action::Feed feed{int(sources_.size()) - 1, values.shape(),
                          Placement::replicated(values.ndim())};
  return add(rank, feed, {}, values.type());
}

int Script::add(int rank, Action action, std::vector<int> operands, TensorType type) {
  std::vector<Register>& registers = programs_.distinct[rank].registers;
  registers.push_back({std::move(type)});
  append(rank, {std::move(action), std::move(operands), int(registers.size()) - 1});
  return int(registers.size()) - 1;
}

void Script::check(int rank, int reg, int trial, double tolerance) {
  append(rank, {action::Observe{trial}, {reg}});
  tolerances_[trial] = tolerance;
}

ScriptOutcome Script::run(RealBackend& backend, Simulator& simulator, CallManner manner) {
  for (Program& program : programs_.distinct) program.plan_slots(1);
  Data data(sources_);
  Results expected;
  simulator.start(programs_)->step(data, expected);
  Results got;
  const std::unique_ptr<RealRun> run = backend.load(programs_, manner);
  run->step(data, got);
  ensure(got.tensors.size() == expected.tensors.size(), "a rank did not report a result");
  ScriptOutcome outcome;
  for (const auto& [place, wanted] : expected.tensors) {
    const Tensor& tensor = got.tensors.at(place);
    const int64_t wrong = is_floating(wanted.dtype())
                              ? count_wrong<double>(tensor, wanted, tolerances_.at(place.first))
                              : count_wrong<int64_t>(tensor, wanted, 0);
    if (wrong > 0) outcome.discrepancies.push_back({place.first, place.second, wrong});
  }
  for (int rank = 0; rank < ranks(); ++rank) outcome.seconds.push_back(run->call_seconds(rank));
  return outcome;
}

Tensor patterned(const TensorType& type, uint64_t seed, int64_t limit) {
  std::vector<int64_t> values(type.count());
  const uint64_t start = mix_hash(mix_hash(1, seed), seed);
  for (size_t i = 0; i < values.size(); ++i) {
    const uint64_t noise = mix_hash(mix_hash(start, i), start) >> 8;
    values[i] = type.dtype == DType::boolean ? int64_t(noise % 2)
                                             : int64_t(noise % size_t(2 * limit + 1)) - limit;
  }
  return tensor_of(type, values);
}

}  // namespace shardcheck::real
