// Python's tracebacks, and the stack that its faulthandler prints on a fatal signal.
#include <cctype>

#include "checker/importers/account/messages.hpp"
#include "checker/importers/common/user_code.hpp"

namespace shardcheck::traces {
namespace {

// The dotted name that `words` begin with, if a colon or nothing follows it.
std::string_view raised_name(std::string_view words) {
  const std::string_view name = leading_host(words);
  const std::string_view rest = words.substr(name.size());
  const std::string_view last = name.substr(name.rfind('.') + 1);
  const bool is_class = !last.empty() && std::isupper(uint8_t(last[0])) != 0 && !has(name, "-");
  return is_class && (rest.empty() || rest.starts_with(':')) ? name : std::string_view();
}

bool is_exception_name(std::string_view name) {
  return name.size() > std::string_view("Error").size() &&
         (name.ends_with("Error") || name.ends_with("Exception") || name == "KeyboardInterrupt" ||
          name == "StopIteration");
}

// Whether the line is one such as `ValueError: bad batch`. Within a traceback, its lines may have
// some prefix that is not known, which is then cut off. A line of code is always indented.
bool is_exception_line(LogLine& line, bool is_in_traceback) {
  const std::string_view name = raised_name(trimmed(line.body));
  if (is_exception_name(name)) return true;
  if (!is_in_traceback) return false;
  if (!name.empty() && !line.body.starts_with(' ') && (line.marks_uncaught || has(name, ".")))
    return true;
  const size_t end = std::min(line.body.find("Error: "), line.body.find("Exception: "));
  if (end == nowhere || has(line.body.substr(0, end), "    ")) return false;
  const std::string_view rest = line.body.substr(line.body.find_last_of(" ]|", end) + 1);
  if (!is_exception_name(raised_name(rest))) return false;
  line.body = rest;
  return true;
}

class TracebackReader final : public FormatReader {
 public:
  using FormatReader::FormatReader;

  std::vector<std::string_view> marks() const override {
    return {"Traceback (most recent",
            "  File \"",
            "Error:",
            "Exception:",
            "Exception ignored",
            "--- Logging error",
            "Fatal Python error: "};
  }

  bool read(LogLine& line) override {
    if (has_any(line.body, {"Exception ignored", "--- Logging error"})) {
      open(line) = {.is_ignored = true};
    } else if (has(line.body, "Traceback (most recent call last)")) {
      Traceback& traceback = open(line);
      traceback = {.is_ignored = traceback.is_ignored && !traceback.innermost};
    } else if (has(line.body, "Fatal Python error: ")) {
      begin_fatal_signal(line);
    } else if (has(line.body, "  File \"") && has(line.body, "\", line ")) {
      read_frame(line, open(line));
    } else {
      read_other(line);
    }
    // A process may be killed in the middle of one.
    constexpr int64_t longest_pause = 2000;
    if (line.moment - last_moment_ > longest_pause) open_.clear();
    return !open_.empty();
  }

  void end_file() override { open_.clear(); }

 private:
  struct Traceback {
    bool is_ignored = false;
    bool is_from_top = false;  // No frame has caught it.
    CodeLine innermost = {};
    CodeLine users = {};
    bool awaits_code = false;
    std::optional<Incident> signal = {};
    bool is_in_current_thread = false;
  };

  Traceback& open(const LogLine& line) {
    if (open_.size() > Account::most_processes) open_.clear();
    last_moment_ = line.moment;
    return open_[line.speaker];
  }

  void begin_fatal_signal(const LogLine& line) {
    const int code = code_of_signal(after(line.body, "Fatal Python error: "));
    Incident incident = line.incident(code == 0 ? Symptom::exception : symptom_of_exit(code));
    incident.exit_code = code;
    account_.add(incident);
    open(line) = {.signal = std::move(incident)};
  }

  void read_frame(const LogLine& line, Traceback& traceback) {
    const std::string_view rest = after(line.body, "File \"");
    const std::string_view file = rest.substr(0, std::min<size_t>(rest.find('"'), 1000));
    const CodeLine frame{{std::string(file), number_after(rest, "\", line ")}};
    if (!traceback.innermost)
      traceback.is_from_top = has_any(rest, {", in <module>", ", in _run_module_as_main"});
    traceback.innermost = frame;
    // A launcher's script is in the environment's `bin`.
    traceback.awaits_code =
        !is_library_file(file) && (file.ends_with(".py") || !has(file, "/bin/"));
    if (traceback.awaits_code) traceback.users = frame;
    // The faulthandler lists every thread, with the innermost frame first.
    if (traceback.signal && traceback.is_in_current_thread && traceback.awaits_code) {
      traceback.signal->code = frame;
      account_.add(*traceback.signal);
      open_.erase(line.speaker);
    }
  }

  void read_other(LogLine line) {
    const auto found = open_.find(line.speaker);
    const bool is_open = found != open_.end();
    if (is_open && found->second.signal && has(line.body, "hread 0x"))
      found->second.is_in_current_thread = has(line.body, "Current thread");
    if (is_exception_line(line, is_open && !found->second.signal)) {
      const bool is_ignored = is_open && found->second.is_ignored;
      if (!is_ignored) add_exception(line, is_open ? &found->second : nullptr);
      if (is_open && (found->second.innermost || !is_ignored)) open_.erase(found);
    } else if (is_open && found->second.awaits_code && has(line.body, "    ")) {
      found->second.users.code = trimmed(after(line.body, "    ")).substr(0, 300);
      found->second.awaits_code = false;
    }
  }

  // Libraries print tracebacks of errors that they go on from, which never start at the top.
  void add_exception(const LogLine& line, const Traceback* traceback) {
    Incident incident = incident_of_message(
        line, traceback && has(traceback->innermost.place.file, "torch/distributed/"));
    if (has(line.body, "CalledProcessError") && line.speaker.rank == not_known)
      incident.symptom = Symptom::job_failed;
    if (traceback) incident.code = traceback->users;
    incident.is_sure =
        line.marks_uncaught || is_wait(incident.symptom) ||
        (traceback ? traceback->is_from_top : incident.symptom != Symptom::exception);
    account_.add(std::move(incident));
  }

  std::map<Speaker, Traceback> open_;
  int64_t last_moment_ = 0;
};

}  // namespace

Reader traceback_reader(Account& account) { return std::make_unique<TracebackReader>(account); }

}  // namespace shardcheck::traces
