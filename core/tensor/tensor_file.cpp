#include "core/tensor/tensor_file.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <nlohmann/json.hpp>

#include "core/base/error.hpp"
#include "core/base/files.hpp"
#include "core/base/outputs.hpp"
#include "core/base/platform/host_memory.hpp"
#include "core/tensor/elements.hpp"

namespace shardcheck {
namespace {

static_assert(std::endian::native == std::endian::little, "both formats are read in place");

constexpr std::string_view npy_magic = "\x93NUMPY";

struct Encoding {
  std::string_view in_safetensors;
  std::string_view in_npy;
  DType dtype;
  size_t width;
  bool is_signed = true;
};

// The first entry of each dtype is the one that we write, and the first of each name the one that
// we read. So integers are all read as int64.
constexpr std::array<Encoding, 16> encodings{
    {{.in_safetensors = "F64", .in_npy = "f8", .dtype = DType::float64, .width = 8},
     {.in_safetensors = "F32", .in_npy = "f4", .dtype = DType::float32, .width = 4},
     {.in_safetensors = "BF16", .in_npy = "bfloat16", .dtype = DType::bfloat16, .width = 2},
     {.in_safetensors = "F16", .in_npy = "f2", .dtype = DType::float16, .width = 2},
     {.in_safetensors = "F8_E4M3",
      .in_npy = "float8_e4m3fn",
      .dtype = DType::float8_e4m3fn,
      .width = 1},
     {.in_safetensors = "F8_E5M2",
      .in_npy = "float8_e5m2",
      .dtype = DType::float8_e5m2,
      .width = 1},
     {.in_safetensors = "BOOL", .in_npy = "b1", .dtype = DType::boolean, .width = 1},
     {.in_safetensors = "I64", .in_npy = "i8", .dtype = DType::int64, .width = 8},
     {.in_safetensors = "I32", .in_npy = "i4", .dtype = DType::int64, .width = 4},
     {.in_safetensors = "I32", .in_npy = "i4", .dtype = DType::int32, .width = 4},
     {.in_safetensors = "I16", .in_npy = "i2", .dtype = DType::int64, .width = 2},
     {.in_safetensors = "I8", .in_npy = "i1", .dtype = DType::int64, .width = 1},
     {.in_safetensors = "U64",
      .in_npy = "u8",
      .dtype = DType::int64,
      .width = 8,
      .is_signed = false},
     {.in_safetensors = "U32",
      .in_npy = "u4",
      .dtype = DType::int64,
      .width = 4,
      .is_signed = false},
     {.in_safetensors = "U16",
      .in_npy = "u2",
      .dtype = DType::int64,
      .width = 2,
      .is_signed = false},
     {.in_safetensors = "U8",
      .in_npy = "u1",
      .dtype = DType::int64,
      .width = 1,
      .is_signed = false}}};

const Encoding& encoding_named(std::string_view Encoding::*format, std::string_view name) {
  for (const Encoding& encoding : encodings) {
    if (encoding.*format == name) return encoding;
  }
  throw InputError(text("the element type `{}` is not supported", name.substr(0, 32)));
}

uint64_t little_endian(std::string_view bytes) {
  uint64_t value = 0;
  std::memcpy(&value, bytes.data(), bytes.size());
  return value;
}

Tensor decode(std::string_view bytes, const Encoding& encoding, const Shape& shape) {
  check_shape(shape);
  const auto count = size_t(element_count(shape));
  if (bytes.size() != count * encoding.width) {
    throw InputError(text("a tensor of shape {} needs {} bytes, but has {}", shape,
                          count * encoding.width, bytes.size()));
  }
  Tensor tensor = Tensor::allocate({encoding.dtype, shape});
  if (is_floating(encoding.dtype)) {
    std::copy(bytes.begin(), bytes.end(), tensor.data_as<char>());
    return tensor;
  }
  const size_t spare_bits = 64 - 8 * encoding.width;
  for (size_t i = 0; i < count; ++i) {
    const uint64_t raw = little_endian(bytes.substr(i * encoding.width, encoding.width));
    const int64_t value =
        encoding.is_signed ? int64_t(raw << spare_bits) >> spare_bits : int64_t(raw);
    if (!encoding.is_signed && value < 0) throw InputError("a value is too large for int64");
    if (encoding.dtype == DType::boolean) {
      tensor.data_as<uint8_t>()[i] = value != 0 ? 1 : 0;
    } else {
      tensor.data_as<int64_t>()[i] = value;
    }
  }
  return tensor;
}

// Splits off a header that follows its own length.
std::string_view take_header(std::string_view& bytes, size_t length_at, size_t length_width) {
  const size_t start = length_at + length_width;
  if (bytes.size() < start) throw InputError("the file is too short to hold a header");
  const uint64_t length = little_endian(bytes.substr(length_at, length_width));
  if (length > bytes.size() - start) throw InputError("the header runs past the end of the file");
  const std::string_view header = bytes.substr(start, length);
  bytes.remove_prefix(start + length);
  return header;
}

// The text between the marks that follow `key` in an .npy header, which is a Python dict.
std::string_view npy_field(std::string_view header, std::string_view key, char open,
                           std::string_view close) {
  const size_t found = header.find(text("'{}'", key));
  const size_t start = found == header.npos ? found : header.find(open, found + key.size() + 2);
  const size_t end = start == header.npos ? start : header.find_first_of(close, start + 1);
  if (end == header.npos) throw InputError(text("the header has no `{}`", key));
  return trimmed(header.substr(start + 1, end - start - 1));
}

Shape integers_in(const nlohmann::json& list) {
  if (!list.is_array()) throw InputError("a shape or a pair of offsets is not a list");
  Shape numbers;
  for (const nlohmann::json& item : list) {
    if (!item.is_number_integer()) throw InputError("a size or an offset is not a whole number");
    numbers.push_back(item.get<int64_t>());
  }
  return numbers;
}

}  // namespace

TensorFile parse_safetensors(std::string_view bytes) {
  const std::string_view header = take_header(bytes, 0, 8);
  TensorFile file;
  size_t unclaimed = bytes.size();
  try {
    const auto entries = nlohmann::json::parse(header);
    if (!entries.is_object()) throw InputError("the header is not a JSON object");
    for (const auto& [name, entry] : entries.items()) {
      if (name == "__metadata__") {
        if (!entry.is_null()) file.metadata = entry.get<std::map<std::string, std::string>>();
        continue;
      }
      const Shape span = integers_in(entry.at("data_offsets"));
      if (span.size() != 2 || span[0] < 0 || span[1] < span[0] || size_t(span[1]) > bytes.size()) {
        throw InputError(text("the data of `{}` lies outside the file", name));
      }
      const auto length = size_t(span[1] - span[0]);
      if (length > unclaimed) throw InputError(text("the data of `{}` overlaps another's", name));
      unclaimed -= length;
      const auto type = entry.at("dtype").get<std::string>();
      if (std::ranges::count(encodings, type, &Encoding::in_safetensors) == 0) {
        file.unsupported[name] = type.substr(0, 32);
        continue;
      }
      file.tensors[name] =
          decode(bytes.substr(span[0], length), encoding_named(&Encoding::in_safetensors, type),
                 integers_in(entry.at("shape")));
    }
  } catch (const nlohmann::json::exception& error) {
    throw InputError(text("the header is damaged: {}", error.what()));
  }
  return file;
}

Tensor parse_npy(std::string_view bytes) {
  if (!bytes.starts_with(npy_magic) || bytes.size() < 8) throw InputError("it is no .npy file");
  const std::string_view header = take_header(bytes, 8, bytes[6] == 1 ? 2 : 4);
  const std::string_view type = npy_field(header, "descr", '\'', "'");
  if (type.empty()) throw InputError("the header names no element type");
  const Encoding& encoding = encoding_named(&Encoding::in_npy, type.substr(1));
  Shape shape;
  for (const std::string& part : split(npy_field(header, "shape", '(', ")"), ',')) {
    const std::string_view digits = trimmed(part);
    if (digits.empty()) continue;
    const char* end = digits.data() + digits.size();
    const auto parsed = std::from_chars(digits.data(), end, shape.emplace_back());
    if (parsed.ec != std::errc() || parsed.ptr != end) throw InputError("the shape is damaged");
  }
  std::string swapped;
  if (type[0] == '>') {
    swapped = bytes;
    for (size_t at = 0; at + encoding.width <= swapped.size(); at += encoding.width) {
      std::reverse(swapped.data() + at, swapped.data() + at + encoding.width);
    }
    bytes = swapped;
  }
  if (npy_field(header, "fortran_order", ':', ",}") != "True")
    return decode(bytes, encoding, shape);
  const Tensor reversed = decode(bytes, encoding, {shape.rbegin(), shape.rend()});
  const Shape strides(reversed.strides().rbegin(), reversed.strides().rend());
  return dense_as(reversed.view(shape, strides), encoding.dtype);
}

TensorFile read_tensor_file(const std::string& path) {
  const std::string bytes = read_file(path, size_t(available_host_memory() / 2));
  try {
    if (bytes.starts_with(npy_magic)) return {{{"", parse_npy(bytes)}}};
    return parse_safetensors(bytes);
  } catch (const InputError& error) {
    throw InputError(text("cannot read {} as .safetensors or .npy: {}", path, error.what()));
  }
}

std::string safetensors_format(const std::string& path) {
  constexpr uint64_t longest_header = 100'000'000;  // The format's own limit.
  const uint64_t length = little_endian(start_of_file(path, 8));
  if (length == 0 || length > longest_header) return {};
  const std::string start = start_of_file(path, 8 + length);
  const auto header =
      nlohmann::json::parse(start.substr(std::min(start.size(), size_t{8})), nullptr, false);
  const nlohmann::json::json_pointer format("/__metadata__/format");
  return header.contains(format) && header[format].is_string() ? header[format].get<std::string>()
                                                               : "";
}

void write_safetensors(const std::string& path, const TensorFile& contents) {
  // The widest types go first, so that every tensor is aligned for readers that map the file.
  std::vector<std::pair<std::string, Tensor>> ordered(contents.tensors.begin(),
                                                      contents.tensors.end());
  std::stable_sort(ordered.begin(), ordered.end(), [](const auto& a, const auto& b) {
    return size_of(a.second.dtype()) > size_of(b.second.dtype());
  });
  nlohmann::json entries = {{"__metadata__", contents.metadata}};
  int64_t offset = 0;
  for (const auto& [name, tensor] : ordered) {
    const auto* encoding = std::find_if(
        encodings.begin(), encodings.end(),
        [dtype = tensor.dtype()](const Encoding& known) { return known.dtype == dtype; });
    const int64_t end = offset + tensor.type().bytes();
    entries[name] = {{"dtype", encoding->in_safetensors},
                     {"shape", tensor.shape()},
                     {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string header = entries.dump();
  header.resize((header.size() + 7) / 8 * 8, ' ');
  const uint64_t length = header.size();
  AtomicFile file(path);
  file.write({reinterpret_cast<const char*>(&length), sizeof length});
  file.write(header);
  for (const auto& [name, tensor] : ordered) {
    const Tensor dense = dense_as(tensor, tensor.dtype());
    file.write({dense.data_as<char>(), size_t(dense.type().bytes())});
  }
  file.commit();
}

}  // namespace shardcheck
