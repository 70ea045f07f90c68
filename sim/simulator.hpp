#pragma once

#include "core/program/backend.hpp"
#include "sim/eigen_device.hpp"

namespace shardcheck {

/// All ranks in this process. Each computes from its own pieces and from what calls bring it.
class EigenSimulator final : public Simulator {
 public:
  std::string_view name() const override { return "sim"; }
  Device& device() override { return device_; }
  std::unique_ptr<Run> start_on(const MeshProgram& program, Device& device) override;

 private:
  EigenDevice device_;
};

}  // namespace shardcheck
