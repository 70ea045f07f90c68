#pragma once

#include "checker/importers/account/reader.hpp"

// What the error messages of PyTorch, gloo, NCCL and the GPU's runtime mean, wherever they are
// printed: as an exception, by a thread that aborts, or as a line of their own.
namespace shardcheck::traces {

/// The incident that the line's message shows; an `exception` if it is none that is known.
/// `is_in_distributed` is whether torch.distributed has raised it. Otherwise, words such as
/// "Connection reset by peer" may be about the user's own download.
Incident incident_of_message(const LogLine& line, bool is_in_distributed = false);

/// The symptom of an exit with this status, or minus this signal.
Symptom symptom_of_exit(int code);

/// Minus the signal that is called `SIGKILL` or `Killed`, at the start of `words`; else 0.
int code_of_signal(std::string_view words);

/// "SIGKILL" for -9.
std::string signal_name(int code);

}  // namespace shardcheck::traces
