#include "core/comm/source_line.hpp"

#include <algorithm>
#include <filesystem>

#include "core/base/error.hpp"
#include "core/base/files.hpp"
#include "core/base/text.hpp"

namespace shardcheck {

std::string cited(const SourceLine& source) { return text("{}:{}", source.file, source.line); }

std::string library_sentence(const SourceLine& source) {
  if (source.library.empty()) return {};
  return text("From {}, the library gets there at {}.", cited(source), source.library);
}

Location locate(const SourceLine& source) {
  constexpr size_t most_bytes = size_t{16} << 20;
  if (source.file.empty() || source.line < 1) return {};
  std::string code;
  try {
    std::error_code ignored;
    if (std::filesystem::is_regular_file(source.file, ignored))
      code = read_file(source.file, most_bytes);
  } catch (const InputError&) {
    code.clear();  // The name and the line are still worth showing.
  }
  std::erase(code, '\r');
  size_t offset = 0;
  for (int64_t line = 1; line < source.line; ++line) {
    if (code.find('\n', offset) == std::string::npos) code += '\n';
    offset = code.find('\n', offset) + 1;
  }
  offset = std::min(code.find_first_not_of(" \t", offset), code.size());
  return {std::make_shared<const SourceFile>(SourceFile{source.file, std::move(code)}), offset};
}

SourceLine source_of(const Location& location) {
  return location ? SourceLine{location.file->path, location.line()} : SourceLine{};
}

}  // namespace shardcheck
