#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/base/location.hpp"
#include "core/tensor/dtype.hpp"

namespace shardcheck {

/// What joins ranks: those of a node, say, or all of them.
struct Link {
  std::optional<int> ranks = {};  ///< How many consecutive ranks it joins; nothing for any number.
  double bandwidth = 0;           ///< Bytes a second that each rank can send.
  double latency = 0;             ///< Seconds for each hop of a call.
  double efficiency = 1;          ///< The share of `bandwidth` that calls reach.
};

/// The devices that a plan is to run on. docs/time.md has the meaning of each field, which is that
/// of its key. Rates are for a second.
struct Hardware {
  std::string gpu = {};  ///< The built-in one that it starts from, if any.
  Location location = {};
  double memory = 0;
  std::map<DType, double> flops = {};
  double bandwidth = 0;
  std::vector<Link> links = {};  ///< Innermost first.

  double efficiency = 1;
  double attention_efficiency = 1;
  double launch = 0;
  double slack = 0;
  double context = 0;
  double buffers = 0;

  /// Throws InputError if `flops` lacks the type.
  double peak_flops(DType type) const;
};

/// With the defaults of the keys that have one, and no device.
Hardware default_hardware();
Link default_link(std::optional<int> ranks);

std::vector<std::string> built_in_gpus();
Hardware built_in_hardware(const std::string& gpu);

}  // namespace shardcheck
