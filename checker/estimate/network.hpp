#pragma once

#include <map>

#include "compiler/spec/hardware.hpp"
#include "core/comm/call.hpp"

namespace shardcheck {

/// How long calls take on a mesh whose ranks are laid over the links in order. All groups over the
/// same axes are taken to be as slow as the slowest. Its arguments must outlive it.
class Network {
 public:
  Network(const Hardware& hardware, const Mesh& mesh) : hardware_(hardware), mesh_(mesh) {}

  /// From when the last member has started it, for a whole buffer of `bytes`.
  double seconds(const Call& call, double bytes);

 private:
  struct Route {
    double latency = 0;
    double bandwidth = 0;       // From one rank to another.
    double ring_bandwidth = 0;  // Around the group.
  };

  Route route_over(const Axes& axes) const;

  const Hardware& hardware_;
  const Mesh& mesh_;
  std::map<Axes, Route> routes_;
};

}  // namespace shardcheck
