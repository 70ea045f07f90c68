// `ncclras` as text. After a table of the communicators, it has a paragraph for each problem:
//
//   #0-0 (5c1e07a2b94d3f68) MISMATCH
//     Communicator ranks have different AllReduce operation counts
//     7 ranks have launched up to operation 915
//     Rank 6 has launched up to operation 914 -- GPU 2 managed by process 4203 on node 10.0.0.2
#include "checker/importers/account/reader.hpp"

namespace shardcheck::traces {
namespace {

// The numbers at the start of a table's row. A range such as `7-8` gives its first.
std::vector<int64_t> leading_cells(std::string_view row) {
  std::vector<int64_t> cells;
  for (row = trimmed(row); cells.size() < 8; row = trimmed(after(row, " "))) {
    const int64_t cell = take_number(row);
    if (cell == not_known) break;
    cells.push_back(cell);
  }
  return cells;
}

class RasTextReader final : public FormatReader {
 public:
  using FormatReader::FormatReader;

  std::vector<std::string_view> marks() const override {
    return {"Job summary", "Communicators...", ") MISMATCH", ") INCOMPLETE",
            ") ERROR",     " job process",     "PEER_DEAD: "};
  }

  bool read(LogLine& line) override {
    const std::string_view words = trimmed(line.body);
    if (has(words, "PEER_DEAD: ")) {
      const RasRank process = rank_in(words);
      Incident death = line.incident(Symptom::dead);
      death.who = {.pid = process.pid, .host = process.host, .file = line.speaker.file};
      account_.add(std::move(death));
    } else if (read_heading(line, words) || (is_open_ && read_row(line, words))) {
      is_open_ = true;
      last_moment_ = line.moment;
    }
    constexpr int64_t longest_pause = 30;
    if (line.moment - last_moment_ > longest_pause || items_ > Account::most_processes) end_file();
    return is_open_;
  }

  void end_file() override {
    if (has_content_) add_ras_report(account_, std::move(report_));
    report_ = {};
    groups_.clear();
    headings_.clear();
    communicator_ = nullptr;
    counts_ = nullptr;
    count_ = nullptr;
    items_ = 0;
    is_open_ = has_content_ = has_totals_next_ = false;
  }

 private:
  static RasRank rank_in(std::string_view words) {
    return {rank_after(words, "Rank "),
            std::string(after(words, " on node ")
                            .substr(0, std::min<size_t>(after(words, " on node ").find(' '), 255))),
            number_after(words, "rocess ")};
  }

  // A heading that comes again begins the next report, even if the lines between are left out.
  bool read_heading(const LogLine& line, std::string_view words) {
    const bool is_problem = words.starts_with('#') && has(words, " (") &&
                            has_any(words, {") MISMATCH", ") INCOMPLETE", ") ERROR"});
    const bool is_table = words.starts_with("Communicators...");
    const bool is_dead = has(words, " job process") && has(words, "considered dead");
    const bool is_silent =
        has(words, "Missing communicator data from") && has(words, " job process");
    if (!is_problem && !is_table && !is_dead && !is_silent && words != "Job summary") return false;
    const std::string heading(is_table ? "table" : words.substr(0, 100));
    if (words == "Job summary" || headings_.contains(heading)) end_file();
    headings_.insert(heading);
    ++items_;
    has_content_ = has_content_ || words != "Job summary";
    is_of_dead_ = is_dead;
    counts_ = nullptr;
    count_ = nullptr;
    communicator_ = nullptr;
    if (!is_problem) return true;
    communicator_ = &report_.communicators[std::string(leading_word(after(heading, "(")))];
    communicator_->quote = line.quote();
    communicator_->is_world = is_world(number_after(words, "#"));
    lists_missing_ = has(words, ") INCOMPLETE");
    return true;
  }

  // The largest communicators come first.
  bool is_world(int64_t group) const {
    const auto row = groups_.find(group);
    if (row == groups_.end()) return group == 0;
    const auto [communicators, size] = row->second;
    return report_.gpus == not_known ? group == 0 && communicators == 1 : size == report_.gpus;
  }

  bool read_row(const LogLine& line, std::string_view words) {
    ++items_;
    const std::vector<int64_t> cells = leading_cells(words);
    if (std::exchange(has_totals_next_, words.ends_with("(total)")) && !cells.empty()) {
      report_.gpus = cells.back();
    } else if (cells.size() == 6) {
      groups_[cells[0]] = {cells[1], cells[4]};
    } else if (words.starts_with("Process ") && has(words, " managing GPU")) {
      report_.silent.push_back({rank_in(words), line.quote(), is_of_dead_});
    } else {
      return has_totals_next_ || (communicator_ && read_problem(words));
    }
    return true;
  }

  bool read_problem(std::string_view words) {
    if (has(words, "ranks have different ")) {
      const std::string kind(leading_word(after(words, "have different ")).substr(0, 100));
      counts_ = has(words, "operation counts") ? &communicator_->counts[kind] : nullptr;
      count_ = nullptr;
      return true;
    }
    if (counts_ && has(words, " launched ")) {
      count_ = &(*counts_)[std::max<int64_t>(number_after(words, "up to operation "), 0)];
      count_->size = words.starts_with("Rank ") ? 1 : rank_after(words, "");
    }
    if (has(words, " reported ")) {
      // Any other error is more likely to be the network's, or a peer's.
      is_cudas_error_ = has(lower_case(words), "cuda error");
      count_ = nullptr;
    }
    if (skip(words, "The missing rank")) {
      for (const int index : leading_ranks(after(words, ": ")))
        communicator_->missing.push_back({index});
      items_ += communicator_->missing.size();
    } else if (!words.starts_with("Rank ")) {
      return has(words, " ranks ");
    } else if (count_) {
      count_->listed.push_back(rank_in(words));
    } else if (lists_missing_) {
      communicator_->missing.push_back(rank_in(words));
    } else if (communicator_->quote.words.ends_with("ERROR")) {
      communicator_->failed.emplace_back(rank_in(words), is_cudas_error_);
    }
    return true;
  }

  RasReport report_;
  std::map<int64_t, std::pair<int64_t, int64_t>> groups_;  // How many communicators, of what size.
  std::set<std::string> headings_;
  RasCommunicator* communicator_ = nullptr;
  std::map<int64_t, RasCount>* counts_ = nullptr;
  RasCount* count_ = nullptr;
  int64_t last_moment_ = 0;
  size_t items_ = 0;
  bool is_open_ = false;
  bool has_content_ = false;
  bool has_totals_next_ = false;
  bool is_of_dead_ = false;
  bool lists_missing_ = false;
  bool is_cudas_error_ = false;
};

}  // namespace

Reader ras_text_reader(Account& account) { return std::make_unique<RasTextReader>(account); }

}  // namespace shardcheck::traces
