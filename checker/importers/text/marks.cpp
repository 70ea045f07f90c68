#include "checker/importers/text/marks.hpp"

#include <cstring>

#include "core/base/error.hpp"

namespace shardcheck::traces {
namespace {

constexpr size_t probe_stride = 3;

uint32_t four_bytes_at(const char* place) {
  uint32_t bytes = 0;
  std::memcpy(&bytes, place, sizeof bytes);
  return bytes;
}

size_t hash_of_probe(uint32_t bytes) { return (bytes * 0x9E3779B1U) >> 18; }

}  // namespace

void MarkFinder::add(std::string_view mark, size_t owner) {
  ensure(mark.size() + 1 >= probe_stride + sizeof(uint32_t) && owner < 64, "a mark can be found");
  for (size_t offset = 0; offset < probe_stride; ++offset) {
    const uint32_t bytes = four_bytes_at(mark.data() + offset);
    uint16_t& first = first_of_hash_[hash_of_probe(bytes)];
    entries_.push_back({.bytes = bytes,
                        .next = first,
                        .offset = offset,
                        .mark = mark,
                        .owner = uint64_t{1} << owner});
    first = uint16_t(entries_.size() - 1);
  }
}

uint64_t MarkFinder::owners_in(std::string_view line) const {
  uint64_t owners = 0;
  for (size_t at = 0; at + sizeof(uint32_t) <= line.size(); at += probe_stride) {
    const uint32_t bytes = four_bytes_at(line.data() + at);
    for (size_t i = first_of_hash_[hash_of_probe(bytes)]; i != 0; i = entries_[i].next) {
      const Entry& entry = entries_[i];
      if (entry.bytes != bytes || at < entry.offset) continue;
      const std::string_view rest = line.substr(at - entry.offset);
      if (rest.size() >= entry.mark.size() && rest[entry.mark.size() - 1] == entry.mark.back() &&
          rest.starts_with(entry.mark))
        owners |= entry.owner;
    }
  }
  return owners;
}

}  // namespace shardcheck::traces
