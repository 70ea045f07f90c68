#pragma once

#include <cstdint>
#include <string_view>

#include "core/comm/terms.hpp"

namespace shardcheck {

/// FNV-1a over what a rank's calls say. Snapshots store it, so it must be the same in every build
/// and release: an enum goes in by its name.
class CallHash {
 public:
  CallHash() = default;
  explicit CallHash(uint32_t so_far) : value_(so_far) {}

  void add_text(std::string_view words);
  void add_number(int64_t number);
  void add_terms(const CallTerms& terms);

  uint32_t value() const { return value_; }

  /// A rank's part of the hash of several. The parts are summed, so it does not matter which ranks
  /// share a program.
  uint32_t on_rank(int rank) const;

 private:
  void add_byte(uint8_t byte) { value_ = (value_ ^ byte) * 0x01000193; }

  uint32_t value_ = 0x811C9DC5;
};

}  // namespace shardcheck
