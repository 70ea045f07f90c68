#pragma once

#include "real/job/channel.hpp"
#include "real/job/launcher.hpp"
#include "real/job/protocol.hpp"
#include "sim/eigen_device.hpp"

namespace shardcheck::real {

/// Carries out the checker's commands on one rank.
class Worker final : private Sink, private CallListener {
 public:
  Worker(const Launch& launch, Channel& channel, const std::atomic<bool>& cancelled)
      : launch_(launch), channel_(channel), cancelled_(cancelled) {}

  report::Done obey(Command& command);

  /// Leaves every group in order.
  void close();

 private:
  report::Done open(const command::Open& open);
  report::Done prepare(const command::Prepare& prepare);
  void load(command::Load& load);
  void greet_peers(const std::vector<GroupRanks>& transfers);
  void require_host_memory() const;
  void step(const command::Step& step);

  void observe(int probe, int microbatch, int rank, const Tensor& piece) override;
  void entered(std::vector<RecordedCall> batch) override;
  void left(double seconds) override;

  Device& device() { return wire_->device() ? *wire_->device() : host_device_; }

  const Launch& launch_;
  Channel& channel_;
  const std::atomic<bool>& cancelled_;
  int neighbours_ = 1;
  bool shares_gpus_ = false;
  EigenDevice host_device_;
  std::unique_ptr<Wire> wire_;
  std::vector<GroupRanks> groups_;  // In the order in which they were joined.

  MeshProgram programs_;
  CallManner manner_;
  std::optional<Executor> executor_;  // Its tensors must go before the device does.
};

}  // namespace shardcheck::real
