#pragma once

#include <cstdio>
#include <optional>
#include <string>

namespace shardcheck {

/// An environment variable; empty if it is not set.
std::string process_variable(const char* name);

int process_id();

/// The cores that this process may run on, which a container or `taskset` may limit.
int usable_cores();

/// Makes a limit on the size of files an error like a full disk, rather than the process's end.
void survive_file_size_limit();

bool is_terminal(std::FILE* stream);

/// The columns of the terminal behind `stream`, if it says.
std::optional<int> terminal_width(std::FILE* stream);

}  // namespace shardcheck
