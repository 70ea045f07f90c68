// The report that follows a timeout with TORCH_NCCL_DESYNC_DEBUG=1:
//
//   - [0] Timeout at collective: ALLREDUCE, #420
//   - To our best knowledge, the lagging/dead/mismatched ranks that caused the desync are:
//       [5] finished collective #419, but didn't join collective #420 (count from 1)
//   - Snapshot of ranks' latest states:
//     #420 started ranks:
//       [0, 1, 2] started ALLREDUCE
#include "checker/importers/account/reader.hpp"

namespace shardcheck::traces {
namespace {

class DesyncReader final : public FormatReader {
 public:
  using FormatReader::FormatReader;

  std::vector<std::string_view> marks() const override {
    return {"] Timeout at collective: ", "] joined but didn't", "] finished ",     "] started ",
            "] are the lagging ranks",   " started ranks:",     " finished ranks:"};
  }

  bool read(LogLine& line) override {
    const std::string_view body = line.body;
    if (has(body, "] Timeout at collective: ")) {
      begin(line);
    } else if (!is_open_) {
      return false;
    } else if (has_any(body, {" started ranks:", " finished ranks:"})) {
      sequence_ = number_after(body, "#");
    } else if (has(body, "] are the lagging ranks")) {
      set(body, "] are the lagging", {.is_finished = true});
    } else if (has(body, "] joined but didn't finish collective #")) {
      set(body, "] joined", {number_after(body, "#")});
    } else if (has(body, "] finished collective #")) {
      set(body, "] finished", {number_after(body, "#"), true});
    } else if (line.moment - account_.desync_reports.back().quote.moment < longest_report) {
      for (const std::string_view verb : {"] finished ", "] started "})
        set(body, verb, {sequence_, verb == "] finished ", name_after(body, verb)});
    }
    return false;
  }

  void end_file() override { is_open_ = false; }

 private:
  static constexpr int64_t longest_report = 500;

  static std::string name_after(std::string_view body, std::string_view key) {
    return std::string(leading_word(after(body, key)).substr(0, 100));
  }

  static std::vector<int> ranks_before(std::string_view body, std::string_view key) {
    const size_t end = body.find(key);
    const size_t start = end == nowhere ? nowhere : body.rfind('[', end);
    return start == nowhere ? std::vector<int>() : leading_ranks(body.substr(start + 1));
  }

  // Every rank that times out prints the state of all, so a few reports are enough.
  void begin(const LogLine& line) {
    constexpr size_t most_reports = 32;
    const std::vector<int> own = ranks_before(line.body, "] Timeout at");
    is_open_ = own.size() == 1 && account_.desync_reports.size() < most_reports;
    if (!is_open_) return;
    sequence_ = not_known;
    account_.desync_reports.push_back({line.speaker, line.quote(), own[0]});
    Incident timeout = line.incident(Symptom::timeout);
    timeout.group_rank = own[0];
    account_.add(std::move(timeout));
    set(line.body, "] Timeout at",
        {number_after(line.body, ", #"), false, name_after(line.body, "at collective: ")});
  }

  void set(std::string_view body, std::string_view key, const DesyncReport::State& state) {
    if (state.sequence == not_known) return;
    auto& members = account_.desync_reports.back().members;
    for (const int rank : ranks_before(body, key)) {
      if (members.size() < Account::most_processes) members[rank] = state;
    }
  }

  bool is_open_ = false;
  int64_t sequence_ = not_known;  // Of the snapshot's last heading.
};

}  // namespace

Reader desync_reader(Account& account) { return std::make_unique<DesyncReader>(account); }

}  // namespace shardcheck::traces
