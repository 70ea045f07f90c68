// Errors that come with no traceback: those of PyTorch's threads, the GPU's runtime and the kernel.
#include "checker/importers/account/messages.hpp"

namespace shardcheck::traces {
namespace {

class ErrorLineReader final : public FormatReader {
 public:
  using FormatReader::FormatReader;

  std::vector<std::string_view> marks() const override {
    std::vector<std::string_view> all(fatal.begin(), fatal.end());
    all.insert(all.end(), perhaps_handled.begin(), perhaps_handled.end());
    all.push_back(last_error);
    return all;
  }

  bool read(LogLine& line) override {
    // NCCL's own lines have a reader that knows their headers.
    if (has_any(line.body, {" NCCL WARN ", " NCCL INFO "})) return false;
    // PyTorch ends the message of an error in NCCL with NCCL's last warning, on a line of its own.
    const bool is_last_error = std::exchange(awaits_last_error_, std::nullopt) == line.speaker;
    if (trimmed(line.body).ends_with(last_error)) {
      awaits_last_error_ = line.speaker;
      return true;
    }
    Incident incident = incident_of_message(line, is_last_error);
    const auto holds = [&](std::string_view mark) { return has(line.body, mark); };
    incident.is_sure = std::ranges::any_of(fatal, holds) ||
                       (is_last_error && incident.symptom != Symptom::exception);
    if (!incident.is_sure && std::ranges::none_of(perhaps_handled, holds)) return false;
    // The process that the kernel kills is not the one that says so.
    if (const int64_t pid = number_after(line.body, "Killed process "); pid != not_known)
      incident.who = {.pid = pid, .file = line.speaker.file};
    if (incident.is_sure || incident.symptom != Symptom::exception)
      account_.add(std::move(incident));
    return false;
  }

 private:
  std::optional<Speaker> awaits_last_error_;

  static constexpr std::string_view last_error = "Last error:";
  static constexpr std::array<std::string_view, 18> fatal{
      "terminated with exception",
      "  what():  ",
      "found async exception when checking for NCCL errors",
      "raised the following async exception",
      "Watchdog caught collective operation timeout",
      "collective timeout from ",
      "watchdog got stuck",
      "Heartbeat monitor timed out",
      "failed to pass monitoredBarrier",
      "timed out in monitoredBarrier",
      "successfully reached monitoredBarrier",
      "retrieving ncclUniqueId",
      "seconds waiting for clients",
      "RendezvousTimeoutError",
      "HW Exception by GPU",
      "Memory access fault by GPU",
      "GPU has fallen off the bus",
      "Out of memory: Killed process"};
  static constexpr std::array<std::string_view, 8> perhaps_handled{
      "CUDA out of memory",
      "CUDA error: ",
      "Cuda failure",
      "NVRM: Xid",
      "client socket has timed out",
      "running low on memory",
      "Got completion from peer",
      "Connection closed by remote peer"};
};

}  // namespace

Reader error_line_reader(Account& account) { return std::make_unique<ErrorLineReader>(account); }

}  // namespace shardcheck::traces
