#include <utf8.h>

#include <algorithm>

#include "compiler/syntax/yaml.hpp"
#include "core/base/error.hpp"

namespace shardcheck {
namespace {

// What cannot be decoded ends the text with a NUL, which is then refused at its line.
std::string from_utf16(std::string_view bytes, bool big_endian) {
  std::u16string units;
  for (size_t at = 2; at + 1 < bytes.size(); at += 2) {
    units += char16_t(uint8_t(bytes[at + (big_endian ? 0 : 1)]) << 8 |
                      uint8_t(bytes[at + (big_endian ? 1 : 0)]));
  }
  std::string decoded;
  try {
    utf8::utf16to8(units.begin(), units.end(), std::back_inserter(decoded));
  } catch (const utf8::exception&) {
    return decoded + '\0';
  }
  return bytes.size() % 2 == 0 ? decoded : decoded + '\0';
}

// The offset of the first byte that is not UTF-8 text, or the size.
size_t text_length(std::string_view bytes) {
  const auto is_control = [](uint8_t byte) { return byte < ' ' && byte != '\n' && byte != '\t'; };
  return size_t(utf8::find_invalid(bytes.begin(), std::ranges::find_if(bytes, is_control)) -
                bytes.begin());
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
