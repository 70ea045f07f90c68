#pragma once

#include <array>
#include <boost/unordered/unordered_flat_map.hpp>

#include "checker/importers/account/output_reader.hpp"
#include "checker/importers/logs/call_line.hpp"
#include "checker/importers/logs/log.hpp"
#include "checker/importers/text/wrapping.hpp"

namespace shardcheck::traces {

/// Reads text line by line, skipping what it does not know. No text is an error.
class LogReader {
 public:
  /// Once it holds `most_calls` of NCCL's calls, it lets the older ones go.
  explicit LogReader(size_t most_calls = size_t{1} << 19);
  LogReader(const LogReader&) = delete;
  LogReader& operator=(const LogReader&) = delete;

  /// `start` is the file's first block, and later ones follow with `read_block`.
  void begin_file(std::string path, std::string_view start);
  void read_block(std::string_view block);
  void end_file();

  /// Some lines are missing here.
  void leave_gap();

  Log finish() &&;

 private:
  /// A call whose line does not say for sure whose it is.
  struct Stray {
    std::optional<Header> nearest = {};
    std::optional<uint64_t> address = {};
    int64_t size = not_known;
    std::optional<LoggedCall> call = {};  ///< Null if some field is lost.
    int64_t moment = 0;
    SourceLine place = {};
  };

  void read_row(const TextLine& row);
  void read_line(const TextLine& line);
  void read_nccl_line(std::string_view line, uint64_t owners);
  void read_end_of_cut_line(std::string_view line);
  LoggedCall call_of(const KindInfo& kind, const CallFields& fields);
  void make_room();
  void read_calls(std::string_view line);
  void read_piece_of_call(std::string_view line);
  void lose_call(std::optional<Header> nearest, std::optional<uint64_t> address);
  void read_lifetime(std::string_view line);
  void read_watchdog(std::string_view line);
  void place(const Stray& stray);
  const Handle* handle_read_out_of_order() const;
  void distrust_all(std::string doubt);
  SourceLine here() const { return {log_.files.back(), line_}; }
  int open_handle(const Header& owner, uint64_t address, bool is_new = false);
  int find_or_add_handle(const Header& owner, uint64_t address, bool is_new);

  Log log_;
  MarkFinder marks_;
  OutputReader output_{log_.account, marks_};
  LineSplitter splitter_;
  std::optional<Unwrapper> unwrapper_;
  size_t most_calls_;
  size_t room_;  // For more calls, before the older ones are let go.
  boost::unordered_flat_map<std::array<int64_t, 5>, int> terms_of_fields_;
  int64_t line_ = 0;
  int64_t moment_ = 0;
  std::map<std::tuple<uint64_t, int64_t, std::string>, int> open_;  // By address, pid and host.
  // One more than the handle last found at an address and a pid, which is nearly always the next.
  boost::unordered_flat_map<std::pair<uint64_t, int64_t>, int> last_opened_;
  std::vector<Stray> strays_;
  std::optional<SourceLine> first_lost_;
  std::optional<SourceLine> first_folded_;
  std::string late_warning_;  // NCCL's first after the first call, with its place.
};

}  // namespace shardcheck::traces
