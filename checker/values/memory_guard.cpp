#include "checker/values/memory_guard.hpp"

#include "checker/values/comparer.hpp"
#include "checker/values/data_feed.hpp"
#include "core/ops/counting_device.hpp"

namespace shardcheck {
namespace {

double bookkeeping(const MeshProgram& programs) {
  double bytes = 0;
  for (const Program& program : programs.distinct)
    bytes += double(program.ranks.size()) * program.slot_count * sizeof(Tensor);
  return bytes;
}

// As if nothing were ever freed or shared.
double ceiling(const MeshProgram& programs) {
  double bytes = bookkeeping(programs);
  for (const Program& program : programs.distinct) {
    for (const Register& reg : program.registers) {
      bytes += double(reg.type.bytes()) * double(program.ranks.size()) *
               (reg.per_microbatch ? programs.microbatches : 1);
    }
  }
  return bytes;
}

class CountedData final : public Data {
 public:
  CountedData(std::vector<Tensor> sources, Device& device)
      : Data(std::move(sources)), device_(device) {}

 private:
  Tensor cut(const Tensor& whole, const Region& region) override {
    Tensor piece = whole;
    for (int dim = 0; dim < whole.ndim(); ++dim) piece = device_.take(piece, dim, region[dim]);
    return piece;
  }

  Device& device_;
};

// Lets go of the reference's tensors when the comparer would.
class Releaser final : public Sink {
 public:
  Releaser(const MeshProgram& mesh, WholeTensors expected)
      : mesh_(mesh), expected_(std::move(expected)) {}

  void observe(int probe, int /*microbatch*/, int rank, const Tensor& /*piece*/) override {
    if (rank == 0 && !mesh_.probes[probe].per_microbatch) expected_.erase(mesh_.probes[probe].id());
  }

 private:
  const MeshProgram& mesh_;
  WholeTensors expected_;
};

}  // namespace

void require_memory(const Compiled& compiled, Simulator& simulator, bool simulates_mesh,
                    double available) {
  const double on_mesh = simulates_mesh ? ceiling(compiled.mesh) : 0;
  if (ceiling(compiled.initial_data) + ceiling(compiled.input_data) + ceiling(compiled.reference) +
          on_mesh <=
      available)
    return;

  CountingDevice device;
  const auto require = [&](double more) {
    if (device.peak() + more <= available) return;
    throw Unavailable(
        text("running this needs at least {} of memory, and {} is available: use `shardcheck "
             "plan`, which "
             "allocates nothing, or shrink the model with --set",
             byte_size(device.peak() + more), byte_size(available)));
  };
  DataFeed feed(compiled, simulator, device);
  CountedData data(feed.next(), device);
  require(0);
  Collector collector(compiled.reference);
  const std::unique_ptr<Run> reference = simulator.start_on(compiled.reference, device);
  reference->step(data, collector);
  require(simulates_mesh ? bookkeeping(compiled.mesh) : 0);
  if (!simulates_mesh) return;
  Releaser releaser(compiled.mesh, std::move(collector.tensors));
  simulator.start_on(compiled.mesh, device)->step(data, releaser);
  require(bookkeeping(compiled.mesh));
}

}  // namespace shardcheck
