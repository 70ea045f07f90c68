#pragma once

#include <functional>

#include "core/comm/record/record.hpp"
#include "core/program/executor.hpp"
#include "real/transport/wire.hpp"

namespace shardcheck::real {

/// Follows a rank's calls.
class CallListener {
 public:
  virtual ~CallListener() = default;

  virtual void entered(std::vector<RecordedCall> batch) = 0;

  /// A blocking batch has ended, and so has every call before it. `seconds` is 0 unless timed.
  virtual void left(double seconds) = 0;
};

/// The group that carries `call`: for a transfer, the whole mesh, since sends and receives match by
/// their ends alone.
GroupRanks carrying_group(const Call& call, const Mesh& mesh, int rank);

/// Makes one rank's calls out of a wire's: it packs shards on inner dims, and spells out uneven
/// ones as transfers. All copying and arithmetic is the device's.
class WireTransport final : public Transport {
 public:
  WireTransport(const MeshProgram& programs, int rank, Wire& wire, Device& device,
                CallListener& listener, CallManner manner)
      : programs_(programs),
        rank_(rank),
        wire_(wire),
        device_(device),
        listener_(listener),
        manner_(manner) {}

  void communicate(std::span<Message> messages) override;

 private:
  class Batch;

  double time(std::span<Message> messages);

  const MeshProgram& programs_;
  int rank_;
  Wire& wire_;
  Device& device_;
  CallListener& listener_;
  CallManner manner_;
};

}  // namespace shardcheck::real
