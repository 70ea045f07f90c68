#pragma once

#include <string>
#include <string_view>

namespace shardcheck {

// The rule for every file that we write: never replace or delete an input, another output, or a
// file that is not recognisably ours. Paths are compared by the files that they name, so links and
// other spellings do not get round it. The lists belong to the process, as its files do.

/// A format that we write, and how to tell an earlier file of it from somebody else's.
struct OutputFormat {
  const char* name;  ///< "a JSON report"
  bool (*recognises)(const std::string& path);
};

/// Notes a file that the user gave us to read. Throws InputError if it is an output too.
void claim_input(const std::string& path);

/// Notes a file that will be replaced or deleted. Throws InputError if the rule forbids that. A
/// device or a pipe may always be written, and an empty file has nothing to lose.
void claim_output(const std::string& path, const OutputFormat& format);

/// Throws InputError if `path` has been claimed as an input or an output.
void require_unclaimed(const std::string& path);

/// The same, and also if it holds something that is not of `format`.
void require_replaceable(const std::string& path, const OutputFormat& format);

/// The first bytes of a file; empty if it cannot be read.
std::string start_of_file(const std::string& path, size_t bytes);

}  // namespace shardcheck
