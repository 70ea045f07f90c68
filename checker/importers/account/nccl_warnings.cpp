// `HOST:PID:TID [DEV] FILE:LINE NCCL WARN message`
#include "checker/importers/account/messages.hpp"

namespace shardcheck::traces {
namespace {

class NcclWarningReader final : public FormatReader {
 public:
  using FormatReader::FormatReader;

  std::vector<std::string_view> marks() const override { return {mark}; }

  bool read(LogLine& line) override {
    const std::string_view message = after(line.body, mark);
    if (message.empty()) return false;
    Incident incident = incident_of_message(line);
    if (const auto found = last_header(line.body.substr(0, line.body.find(mark)))) {
      incident.who.host = found->header.host.substr(0, 255);
      incident.who.pid = found->header.pid;
    }
    if (has(message, "async fatal event")) incident.symptom = Symptom::link_error;
    // NCCL also warns of much that it then works round, and of a connection that it tries again.
    const bool is_lost_socket =
        incident.symptom == Symptom::lost_peer || incident.symptom == Symptom::unreachable;
    incident.is_sure = is_lost_socket ? !incident.peer.empty() && !has(message, "retrying")
                                      : incident.symptom != Symptom::cuda_error ||
                                            has_any(message, {"illegal", "launch failure"});
    if (incident.symptom != Symptom::exception) account_.add(std::move(incident));
    return false;
  }

 private:
  static constexpr std::string_view mark = " NCCL WARN ";
};

}  // namespace

Reader nccl_warning_reader(Account& account) {
  return std::make_unique<NcclWarningReader>(account);
}

}  // namespace shardcheck::traces
