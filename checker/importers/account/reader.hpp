#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <utility>
#include <vector>

#include "checker/importers/account/account.hpp"
#include "checker/importers/text/fields.hpp"
#include "core/base/text.hpp"

namespace shardcheck::traces {

/// One process's part of a line, with its prefixes read.
struct LogLine : Prefixes {
  int64_t number = 0;
  int64_t moment = 0;

  Quote quote() const;
  Incident incident(Symptom symptom) const { return {symptom, speaker, quote()}; }
};

/// Reads one format. A line may be any text at all, and none is an error.
class FormatReader {
 public:
  explicit FormatReader(Account& account) : account_(account) {}
  virtual ~FormatReader() = default;

  /// It is given the lines that hold one of these, each of six bytes or more.
  virtual std::vector<std::string_view> marks() const = 0;

  /// Returns true within a block of lines, to be given the next one whatever it holds. It may tell
  /// later readers whose the line is.
  virtual bool read(LogLine& line) = 0;

  virtual void end_file() {}

 protected:
  Account& account_;
};

using Reader = std::unique_ptr<FormatReader>;

Reader torchrun_reader(Account& account);
Reader launchers_reader(Account& account);
Reader slurm_reader(Account& account);
Reader traceback_reader(Account& account);
Reader error_line_reader(Account& account);
Reader nccl_warning_reader(Account& account);
Reader fingerprint_reader(Account& account);
Reader desync_reader(Account& account);
Reader ras_text_reader(Account& account);
Reader ras_json_reader(Account& account);
Reader py_spy_reader(Account& account);

struct Format {
  std::string_view name;
  Reader (*reader)(Account&);
};

/// In the order in which they are given a line.
inline constexpr std::array<Format, 11> formats{{{"torchrun", torchrun_reader},
                                                 {"launchers", launchers_reader},
                                                 {"slurm", slurm_reader},
                                                 {"traceback", traceback_reader},
                                                 {"error_line", error_line_reader},
                                                 {"nccl_warning", nccl_warning_reader},
                                                 {"fingerprint", fingerprint_reader},
                                                 {"desync", desync_reader},
                                                 {"ras_text", ras_text_reader},
                                                 {"ras_json", ras_json_reader},
                                                 {"py_spy", py_spy_reader}}};

/// The rank that a file's name gives, as `rank3.log` does; else `not_known`.
int64_t rank_named_in(const std::string& path);

}  // namespace shardcheck::traces
