#include "compiler/syntax/yaml.hpp"
#include "core/base/error.hpp"

namespace shardcheck {
namespace {

void append_utf8(std::string& utf8, char32_t code) {
  const int extra = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  utf8 += char(extra == 0 ? code : (0xFF80U >> extra) | (code >> (6 * extra)));
  for (int i = extra; i-- > 0;) utf8 += char(0x80 | ((code >> (6 * i)) & 0x3F));
}

// A broken surrogate pair or a last odd byte becomes a NUL, which is then refused.
std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](size_t at) -> char32_t {
    if (at + 1 >= bytes.size()) return 0;
    return uint8_t(bytes[at + (big_endian ? 0 : 1)]) << 8 |
           uint8_t(bytes[at + (big_endian ? 1 : 0)]);
  };
  std::string utf8;
  for (size_t at = 2; at < bytes.size(); at += 2) {
    char32_t code = unit(at);
    if ((code & 0xFC00) == 0xD800 && (unit(at + 2) & 0xFC00) == 0xDC00) {
      at += 2;
      code = 0x10000 + ((code & 0x3FF) << 10 | (unit(at) & 0x3FF));
    } else if ((code & 0xF800) == 0xD800) {
      code = 0;
    }
    append_utf8(utf8, code);
  }
  return utf8;
}

// The offset of the first byte that is not UTF-8 text, or the size.
size_t text_length(std::string_view bytes) {
  size_t at = 0;
  while (at < bytes.size()) {
    const auto lead = uint8_t(bytes[at]);
    if (lead < ' ' && lead != '\n' && lead != '\t') return at;
    if (lead >= 0x80 && (lead < 0xC2 || lead > 0xF4)) return at;
    const size_t length = lead < 0x80 ? 1 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    for (size_t i = 1; i < length; ++i) {
      if (at + i >= bytes.size() || (uint8_t(bytes[at + i]) & 0xC0) != 0x80) return at;
    }
    at += length;
  }
  return at;
}

}  // namespace

std::shared_ptr<const SourceFile> decode_source(std::string path, std::string_view bytes) {
  std::string widened;
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
    widened = from_utf16(bytes, bytes[0] == '\xFE');
    bytes = widened;
  }
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);
  if (bytes.ends_with('\x1A')) bytes.remove_suffix(1);  // The end mark of old Windows tools.
  const auto file = std::make_shared<SourceFile>(SourceFile{std::move(path), {}});
  for (size_t at = 0; at < bytes.size(); ++at) {
    if (bytes[at] != '\r') {
      file->text += bytes[at];
    } else if (at + 1 == bytes.size() || bytes[at + 1] != '\n') {
      file->text += '\n';
    }
  }
  if (const size_t length = text_length(file->text); length < file->text.size()) {
    const auto byte = uint8_t(file->text[length]);
    file->text.resize(length);
    throw InputError({file, length, 1}, text("the byte 0x{:02X} is not UTF-8 text", byte),
                     "save the file as UTF-8, or as UTF-16 with a byte order mark");
  }
  return file;
}

}  // namespace shardcheck
