#include "checker/values/nudged_runs.hpp"

#include <cmath>

#include "core/base/error.hpp"
#include "core/base/hash.hpp"
#include "core/base/parallel.hpp"
#include "core/tensor/elements.hpp"
#include "core/tensor/half.hpp"

namespace shardcheck {
namespace {

// The nudge is a function of the value, so equal values stay equal and an exact tie stays a tie.
// Small whole numbers, such as counts and zeros, are taken to be exact.
class NudgingDevice final : public Device {
 public:
  NudgingDevice(Device& device, double epsilon, int seed, bool breaks_ties)
      : device_(device), epsilon_(epsilon), seed_(uint64_t(seed) + 1), breaks_ties_(breaks_ties) {}

  Tensor allocate(const TensorType& type) override { return device_.allocate(type); }

  void launch(const Op& op, std::span<const Tensor> operands, const Tensor& result) override {
    if (operands.empty() || !rounds(op, operands[0].dtype(), result.dtype()))
      return device_.launch(op, operands, result);
    std::vector<Tensor> terms(operands.begin(), operands.end());
    // A sum's error is relative to its terms, which may be data that nothing has nudged yet.
    if (!std::holds_alternative<op::Map>(op)) {
      terms[0] = device_.allocate(operands[0].type());
      nudge(operands[0], terms[0], false);
    }
    device_.launch(op, terms, result);
    nudge(result, result, breaks_ties_ && !std::holds_alternative<op::Map>(op));
  }

 private:
  void nudge(const Tensor& from, const Tensor& to, bool by_place) const {
    const ElementCursor source(from);
    const ElementCursor target(to);
    parallel_ranges(to.count(), 16 * tile_size, [&](int64_t begin, int64_t end) {
      Tile<double> spare;
      for (int64_t first = begin; first < end; first += tile_size) {
        const int64_t count = std::min(tile_size, end - first);
        const double* values = source.read(first, count, spare.data());
        for (int64_t i = 0; i < count; ++i) spare[i] = nudged(values[i], by_place ? first + i : 0);
        target.write(first, count, spare.data());
      }
    });
  }

  double nudged(double value, int64_t place) const {
    constexpr double units = 4;
    if (std::fabs(value) * epsilon_ * units < 1 && value == double(int64_t(value))) return value;
    const uint64_t noise =
        mix_hash(mix_hash(mix_hash(uint64_t(place), seed_), same_bits<uint64_t>(value)), seed_);
    return value * (1 + units * epsilon_ * double(int64_t(noise)) * 0x1p-63);
  }

  Device& device_;
  double epsilon_;
  uint64_t seed_;
  bool breaks_ties_;
};

}  // namespace

struct NudgedRuns::Sample {
  Sample(const NudgedRuns& runs, int seed)
      : device(runs.simulator_.device(), epsilon(runs.compiled_.coarsest_type), seed,
               runs.breaks_ties_),
        data(runs.data_, runs.simulator_),
        run(runs.simulator_.start_on(runs.compiled_.reference, device)) {}

  NudgingDevice device;
  DataFeed data;
  std::unique_ptr<Run> run;
  int steps_run = 0;
  bool is_spoilt = false;
};

NudgedRuns::NudgedRuns(const Compiled& compiled, Simulator& simulator, const DataFeed& data,
                       bool breaks_ties)
    : compiled_(compiled), simulator_(simulator), data_(data), breaks_ties_(breaks_ties) {}

NudgedRuns::~NudgedRuns() = default;

// Narrow types flip near ties often, and a nudged run flips a given one only about half the time.
int NudgedRuns::most_samples() const { return compiled_.coarsest_type == DType::float64 ? 3 : 24; }

WholeTensors NudgedRuns::tensors(int sample, int step) {
  while (int(samples_.size()) <= sample)
    samples_.push_back(std::make_unique<Sample>(*this, int(samples_.size())));
  Sample& own = *samples_[sample];
  Collector collector(compiled_.reference);
  try {
    for (; !own.is_spoilt && own.steps_run <= step; ++own.steps_run) {
      collector.tensors.clear();
      Data data(own.data.next());
      own.run->step(data, collector);
    }
  } catch (const InputError&) {
    own.is_spoilt = true;  // A nudge pushed an index out of range, and the run stopped in mid-step.
    return {};
  }
  return std::move(collector.tensors);
}

}  // namespace shardcheck
