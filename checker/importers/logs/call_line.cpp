#include "checker/importers/logs/call_line.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/base/text.hpp"
#include "core/mesh/mesh.hpp"

namespace shardcheck::traces {
namespace {

// Each byte's value as a digit, or 16. Pointers mix digits and letters past any branch predictor.
constexpr auto digit_values = [] {
  std::array<uint8_t, 256> values{};
  values.fill(16);
  for (uint8_t digit = 0; digit < 16; ++digit) values[uint8_t("0123456789abcdef"[digit])] = digit;
  return values;
}();

// The fields come in one order, so each is looked for from the end of the last. They lie so close
// that a plain loop is several times quicker than `find`.
class FieldCursor {
 public:
  explicit FieldCursor(std::string_view words) : at_(words.data()), end_(at_ + words.size()) {}

  template <size_t Size>
  bool take(const char (&key)[Size]) {
    if (end_ - at_ < ptrdiff_t(Size - 1) || std::memcmp(at_, key, Size - 1) != 0) return false;
    at_ += Size - 1;
    return true;
  }

  // It stays where it is if there is no such key.
  template <size_t Size>
  bool go_past(const char (&key)[Size]) {
    for (const char* const start = at_;; ++at_) {
      if (take(key)) return true;
      if (at_ != end_) continue;
      at_ = start;
      return false;
    }
  }

  template <uint8_t Base>
  std::optional<uint64_t> take_digits() {
    constexpr ptrdiff_t most = Base == 16 ? 16 : 18;
    if constexpr (Base == 16) take("0x");
    const char* const start = at_;
    uint64_t number = 0;
    for (; at_ != end_ && digit_values[uint8_t(*at_)] < Base; ++at_)
      number = number * Base + digit_values[uint8_t(*at_)];
    return at_ == start || at_ - start > most ? std::nullopt : std::optional(number);
  }

  template <size_t Size>
  int64_t number_of(const char (&key)[Size]) {
    return go_past(key) ? int64_t(take_digits<10>().value_or(not_known)) : not_known;
  }

  bool is_at_space() const { return at_ != end_ && *at_ == ' '; }

 private:
  const char* at_;
  const char* end_;
};

}  // namespace

const KindInfo* kind_ending(std::string_view words) {
  static const auto longest_first = [] {
    std::vector<std::pair<std::string_view, const KindInfo*>> names;
    for (const KindInfo& info : kind_table) {
      for (const std::string_view name : info.nccl_names) {
        if (!name.empty()) names.emplace_back(name, &info);
      }
    }
    std::ranges::stable_sort(names, std::greater{},
                             [](const auto& one) { return one.first.size(); });
    return names;
  }();
  for (const auto& [name, info] : longest_first) {
    if (name.size() <= words.size() && name.back() == words.back() && words.ends_with(name))
      return info;
  }
  return nullptr;
}

CallFields fields_of_call(std::string_view words) {
  FieldCursor cursor(words);
  const std::optional<uint64_t> op_count = cursor.take_digits<16>();
  CallFields fields{
      .op_count = op_count && *op_count < uint64_t{1} << 40 ? int64_t(*op_count) : not_known,
      .count = cursor.number_of(" count "),
      .dtype = cursor.number_of(" datatype "),
      .op = cursor.number_of(" op "),
      .root = cursor.number_of(" root ")};
  if (cursor.go_past(" comm ")) fields.address = cursor.take_digits<16>();
  if (!cursor.is_at_space()) fields.address.reset();
  fields.size = cursor.number_of("[nranks=");
  fields.is_whole = std::min({fields.op_count, fields.count, fields.dtype, fields.op,
                              fields.root}) != not_known &&
                    fields.root < most_ranks && fields.address && fields.size > 0 &&
                    fields.size <= most_ranks && cursor.take("]");
  if (cursor.go_past(" stream "))
    fields.stream = cursor.take("(nil)") ? 0 : cursor.take_digits<16>();
  return fields;
}

CallTerms terms_of_call(const KindInfo& info, const CallFields& fields) {
  const int64_t dtype = fields.dtype;
  const int64_t op = fields.op;
  constexpr std::array dtypes{"int8",    "uint8",    "int32",       "uint32",
                              "int64",   "uint64",   "float16",     "float32",
                              "float64", "bfloat16", "float8_e4m3", "float8_e5m2"};
  constexpr std::array ops{"sum", "prod", "max", "min", "avg"};
  CallTerms terms{.kind = info.kind,
                  .dtype = size_t(dtype) < dtypes.size() ? type_named(dtypes[dtype])
                                                         : OtherType{text("datatype {}", dtype)},
                  .buffers = {.input = fields.count}};
  // A greater op is a process's own handle on one that it made, which can only be of one sort.
  if (info.reduces) terms.op = size_t(op) < ops.size() ? reduction_named(ops[op]) : premul_sum();
  if (info.root == RootMeaning::member) terms.root = int(fields.root);
  return terms;
}

}  // namespace shardcheck::traces
