#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "checker/result/result.hpp"
#include "core/base/outputs.hpp"

namespace shardcheck {

/// A file of the calls, bytes and memory that each checked spec or job had. docs/ci.md has its
/// format.
class Snapshot {
 public:
  /// A file that is not there is empty. One that cannot be read is an InputError.
  explicit Snapshot(std::string path);

  /// Gives `result` a finding if it differs from its entry, or has none.
  void check(Result& result) const;

  /// Replaces its entry. Those of other specs stay.
  void update(const Result& result);

  void save() const;

 private:
  struct Row {
    std::string call;
    int64_t count = 0;
    double bytes = 0;
    std::string terms = {};
  };

  struct Class {
    std::string ranks;
    std::map<std::string, std::string> facts = {};
    std::vector<Row> rows = {};
  };

  struct Entry {
    Location location = {};
    std::vector<Class> classes = {};

    /// Version 1 had none. An entry stays so, in a file of any version, until it is updated.
    bool has_terms() const;
  };

  static Entry entry_of(const Result& result, bool with_terms);
  static std::vector<std::string> changes(const std::vector<Row>& before,
                                          const std::vector<Row>& now);
  static std::vector<std::string> changes(const Class& before, const Class& now);
  static std::vector<std::string> changes(const Entry& before, const Entry& now);
  std::string key_of(const Result& result) const;
  void read_line(const Location& line, Entry*& entry);
  void write() const;

  std::string path_;
  std::map<std::string, Entry> entries_;
  std::set<std::string> updated_;
};

extern const OutputFormat snapshot_format;

}  // namespace shardcheck
