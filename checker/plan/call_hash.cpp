#include "checker/plan/call_hash.hpp"

#include "core/base/hash.hpp"

namespace shardcheck {

void CallHash::add_text(std::string_view words) {
  for (const char letter : words) add_byte(uint8_t(letter));
}

void CallHash::add_number(int64_t number) {
  for (int shift = 0; shift < 64; shift += 8) add_byte(uint8_t(uint64_t(number) >> shift));
}

void CallHash::add_terms(const CallTerms& terms) {
  add_text(terms.info().name);
  if (terms.dtype) add_text(to_string(*terms.dtype));
  add_number(terms.count.value_or(-1));
  if (terms.op) add_text(to_string(*terms.op));
  add_number(terms.root.value_or(-1));
  for (const Shape* parts : {&terms.sent, &terms.received}) {
    add_number(int64_t(parts->size()));
    for (const int64_t part : *parts) add_number(part);
  }
}

// FNV-1a alone is so near to linear that two ranks could swap their calls and keep the sum.
uint32_t CallHash::on_rank(int rank) const {
  return uint32_t(mix_hash(mix_hash(0, uint64_t(rank)), value_) >> 32);
}

}  // namespace shardcheck
