#pragma once

#include <array>
#include <bit>
#include <cfenv>
#include <cmath>
#include <cstdint>
#include <string_view>
#include <vector>

// What the C++ that translate.py writes gives to the double, and what it needs of it.
namespace shardcheck::test_double::ptx {

using Word = uint64_t;

struct Range {
  Word start = 0;
  Word bytes = 0;

  bool holds(Word at, Word size) const { return at >= start && at - start + size <= bytes; }
};

struct Entry {
  std::string_view kernel;  ///< The end of its type's mangled name.
  void (*run)(const void* count, const void* kernel, const void* buffers) = nullptr;
  Word most_threads = 0;
  std::array<size_t, 3> parameter_sizes = {};
};

extern const std::vector<Entry> entries;
extern const std::vector<Range> tables;  ///< The constants of CUDA's math library.

/// The one that is running.
struct Thread {
  Word index = 0;
  Word block_size = 0;
  Word block = 0;
  Word blocks = 0;
};
extern Thread thread;

// Each is called before the access, and throws a Violation if it is wrong.
void read_global(Word at, Word bytes);
void write_global(Word at, Word bytes);
void touch_local(Word at, Word bytes, Word depot, Word depot_bytes);

inline float f32(Word word) { return std::bit_cast<float>(uint32_t(word)); }
inline double f64(Word word) { return std::bit_cast<double>(word); }

/// Arithmetic in float32 keeps neither the sign nor the payload of a NaN.
inline Word word_of(float value) {
  return std::isnan(value) ? 0x7FFF'FFFF : std::bit_cast<uint32_t>(value);
}
inline Word word_of(double value) { return std::bit_cast<Word>(value); }

template <class T>
T flushed(T value) {
  return std::fpclassify(value) == FP_SUBNORMAL ? std::copysign(T(0), value) : value;
}

/// What an `.approx` instruction gives in place of `exact`.
float approximate(float exact);

float directed_fma(int direction, float a, float b, float c);
double directed_fma(int direction, double a, double b, double c);

/// A whole number in a floating type of `from_bits`, as a signed integer of `to_bits`.
int64_t saturated(double whole, int from_bits, int to_bits);

/// A mask of `length` bits from bit `start`, as far as they lie in a word.
Word field(Word start, Word length);

}  // namespace shardcheck::test_double::ptx
