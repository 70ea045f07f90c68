#include "real/job/worker.hpp"

#include "core/base/error.hpp"
#include "core/base/parallel.hpp"
#include "core/base/platform/host_memory.hpp"
#include "core/ops/counting_device.hpp"

namespace shardcheck::real {
namespace {

class FedData final : public Data {
 public:
  explicit FedData(const std::vector<command::FedPiece>& pieces) {
    for (const command::FedPiece& fed : pieces) pieces_[{fed.source, fed.region}] = fed.values;
  }

  Tensor piece(int source, const Region& region) override { return pieces_.at({source, region}); }

 private:
  std::map<std::pair<int, Region>, Tensor> pieces_;
};

// Stands in for everything round a program, while the bytes of its tensors are counted.
class DryRun final : public Data, public Transport, public Sink {
 public:
  explicit DryRun(const Executor& executor, const Program& program)
      : executor_(executor), program_(program) {}

  Tensor piece(int /*source*/, const Region& /*region*/) override {
    return device.allocate(program_.registers[executor_.next().result].type);
  }
  void communicate(std::span<Message> messages) override {
    for (Message& message : messages) message.result = device.allocate(*message.result_type);
  }
  void observe(int /*probe*/, int /*microbatch*/, int /*rank*/, const Tensor& /*piece*/) override {}

  CountingDevice device;

 private:
  const Executor& executor_;
  const Program& program_;
};

}  // namespace

report::Done Worker::obey(Command& command) {
  if (const auto* opening = std::get_if<command::Open>(&command)) return open(*opening);
  if (const auto* preparing = std::get_if<command::Prepare>(&command)) return prepare(*preparing);
  if (auto* loading = std::get_if<command::Load>(&command)) {
    load(*loading);
  } else {
    step(std::get<command::Step>(command));
  }
  return {};
}

report::Done Worker::open(const command::Open& open) {
  neighbours_ = open.neighbours;
  set_thread_count(open.threads);
  const Waiter waiter{&cancelled_, open.neighbours <= int(std::thread::hardware_concurrency())};
  wire_ = open_wire(open.backend, {.rank = launch_.rank,
                                   .size = launch_.size,
                                   .local_rank = launch_.local_rank,
                                   .on_one_machine = open.on_one_machine,
                                   .waiter = waiter});
  report::Done done{wire_->hardware()};
  done.hardware.has_own_core = waiter.has_own_core;
  return done;
}

report::Done Worker::prepare(const command::Prepare& prepare) {
  executor_.reset();
  if (prepare.shares_gpus && !std::exchange(shares_gpus_, true)) wire_->share_gpus();
  for (const GroupRanks& group : prepare.old_groups) {
    if (std::erase(groups_, group) > 0) wire_->disconnect(group);
  }
  report::Done done;
  for (const GroupRanks& group : prepare.new_groups)
    done.tickets.push_back(group[0] == launch_.rank ? wire_->make_ticket() : "");
  return done;
}

void Worker::load(command::Load& load) {
  for (size_t i = 0; i < load.new_groups.size(); ++i) {
    if (!contains(load.new_groups[i], launch_.rank)) continue;
    wire_->connect(load.new_groups[i], load.tickets[i]);
    groups_.push_back(load.new_groups[i]);
  }
  programs_ = {};
  programs_.mesh = load.mesh;
  programs_.distinct.push_back(std::move(load.program));
  programs_.program_of_rank.assign(load.mesh.rank_count(), 0);
  manner_ = load.manner;
  greet_peers(load.transfers);
  if (!wire_->device()) require_host_memory();
  executor_.emplace(programs_, launch_.rank);
}

// NCCL connects two ranks at their first transfer, and starts no call of a batch until all of its
// peers are connected. That could hang a right program, so the first transfers are made here.
void Worker::greet_peers(const std::vector<GroupRanks>& transfers) {
  const GroupRanks everyone = carrying_group({Collective::send}, programs_.mesh, launch_.rank);
  for (const GroupRanks& ends : transfers) {
    if (!contains(ends, launch_.rank)) continue;
    const Tensor token = device().compute(op::Full{}, {}, {DType::float32, {1}});
    const bool sends = ends[0] == launch_.rank;
    const WireCall call{.kind = sends ? WireKind::send : WireKind::recv,
                        .group = &everyone,
                        .send = sends ? token : Tensor(),
                        .receive = sends ? Tensor() : token,
                        .count = 1,
                        .peer = ends[sends ? 1 : 0]};
    wire_->exchange({&call, 1});
    wire_->finish_work();
  }
}

// A GPU refuses an allocation, but a host that runs short kills a process, and maybe another's.
void Worker::require_host_memory() const {
  Executor executor(programs_, launch_.rank);
  DryRun dry(executor, programs_.distinct[0]);
  executor.run_step(dry.device, dry, dry, dry);
  const double needed = dry.device.peak() * std::min(neighbours_, programs_.mesh.rank_count());
  if (const auto available = double(available_host_memory()); needed > available) {
    throw Unavailable(text("the ranks on this machine need about {} of memory, and {} is available",
                           byte_size(needed), byte_size(available)));
  }
}

void Worker::step(const command::Step& step) {
  FedData data(step.pieces);
  WireTransport transport(programs_, launch_.rank, *wire_, device(), *this, manner_);
  executor_.value().run_step(device(), transport, data, *this);
  wire_->finish_work();
}

void Worker::close() {
  executor_.reset();
  if (!wire_) return;
  for (const GroupRanks& group : std::exchange(groups_, {})) wire_->disconnect(group);
  wire_->close();
}

void Worker::observe(int probe, int microbatch, int /*rank*/, const Tensor& piece) {
  if (cancelled_) throw Cancelled();
  channel_.send(encode(report::Piece{probe, microbatch, piece}));
}

void Worker::entered(std::vector<RecordedCall> batch) {
  channel_.send(encode(report::Entered{std::move(batch)}));
}

void Worker::left(double seconds) { channel_.send(encode(report::Left{seconds})); }

}  // namespace shardcheck::real
