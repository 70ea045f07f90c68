// `ncclras -f json`. It is read as lines of a log, since a file may hold several reports, with
// other text between them.
#include <nlohmann/json.hpp>

#include "checker/importers/account/reader.hpp"
#include "core/mesh/mesh.hpp"

namespace shardcheck::traces {
namespace {

RasRank ras_rank_of(const nlohmann::json& member) {
  const auto index = member.at("rank").get<int64_t>();
  return {index >= 0 && index < most_ranks ? index : not_known,
          member.value("host", "").substr(0, 255), member.value("pid", not_known)};
}

class RasJsonReader final : public FormatReader {
 public:
  using FormatReader::FormatReader;

  std::vector<std::string_view> marks() const override { return {key}; }

  // Gathers the list that follows the key. No string of a report holds a bracket.
  bool read(LogLine& line) override {
    constexpr size_t most_bytes = size_t{64} << 20;
    std::string_view words = line.body;
    while (!words.empty()) {
      if (depth_ == 0) {
        words = trimmed(after(words, key));
        if (!words.starts_with('[')) break;
        start_ = line.quote();
      }
      size_t end = 0;
      do {
        depth_ += words[end] == '[' ? 1 : words[end] == ']' ? -1 : 0;
      } while (++end < words.size() && depth_ > 0);
      list_ += trimmed(words.substr(0, end));
      words.remove_prefix(end);
      if (depth_ == 0 || list_.size() > most_bytes) end_file();
    }
    return depth_ > 0;
  }

  void end_file() override {
    if (list_.empty()) return;
    try {
      add_ras_report(account_, report_of(nlohmann::json::parse(list_)));
    } catch (const nlohmann::json::exception&) {
      if (!std::exchange(has_complained_, true)) {
        account_.doubts.push_back(
            text("the RAS report at {} is cut short or damaged", account_.cited(start_)));
      }
    }
    list_.clear();
    depth_ = 0;
  }

 private:
  static constexpr std::string_view key = "\"communicators\":";

  RasReport report_of(const nlohmann::json& communicators) const {
    RasReport report;
    std::set<std::tuple<std::string, int64_t, int64_t>> gpus;
    for (const nlohmann::json& communicator : communicators) {
      for (const char* list : {"ranks", "missing_ranks"}) {
        if (!communicator.contains(list)) continue;
        for (const nlohmann::json& member : communicator[list]) {
          const RasRank rank = ras_rank_of(member);
          gpus.emplace(rank.host, rank.pid, member.value("cuda_dev", not_known));
        }
      }
    }
    report.gpus = std::ssize(gpus);
    for (const nlohmann::json& communicator : communicators) {
      const std::string hash = communicator.at("hash").get<std::string>().substr(0, 100);
      RasCommunicator& own = report.communicators[hash + communicator.value("secondary_hash", "")];
      own.quote = start_;
      own.quote.words = "communicator " + hash;
      own.is_world = communicator.at("size").get<int64_t>() >= report.gpus;
      for (const nlohmann::json& member : communicator.at("ranks")) add_member(own, member);
      if (!communicator.contains("missing_ranks")) continue;
      for (const nlohmann::json& member : communicator["missing_ranks"]) {
        own.missing.push_back(ras_rank_of(member));
        // A process that answers may have left the communicator, or not yet have joined it.
        const bool is_dead = member.at("status").value("considered_dead", false);
        if (!is_dead && !member.at("status").value("unresponsive", false)) continue;
        Quote quote = start_;
        quote.words = text("rank {} of communicator {} is {}", own.missing.back().index, hash,
                           is_dead ? "considered dead" : "unresponsive");
        report.silent.push_back({own.missing.back(), std::move(quote), is_dead});
      }
    }
    return report;
  }

  static void add_member(RasCommunicator& communicator, const nlohmann::json& member) {
    // Values of ncclResult_t.
    constexpr int64_t cuda_error = 1;
    constexpr int64_t in_progress = 7;
    const RasRank rank = ras_rank_of(member);
    for (const auto& [kind, count] : member.at("collective_counts").items()) {
      RasCount& members = communicator.counts[kind][std::max<int64_t>(count.get<int64_t>(), 0)];
      ++members.size;
      members.listed.push_back(rank);
    }
    if (!member.contains("status")) return;
    for (const char* field : {"init_state", "async_error"}) {
      const auto error = member["status"].value(field, int64_t{0});
      if (error != 0 && error != in_progress)
        communicator.failed.emplace_back(rank, error == cuda_error);
    }
  }

  std::string list_;
  int64_t depth_ = 0;
  Quote start_;
  bool has_complained_ = false;
};

}  // namespace

Reader ras_json_reader(Account& account) { return std::make_unique<RasJsonReader>(account); }

}  // namespace shardcheck::traces
