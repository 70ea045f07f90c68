#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace shardcheck::test_double {

/// The letters of one exchange between processes, each a file in the temporary folder. None is
/// buffered: the exchange ends only when every letter has been taken.
class Mailbox {
 public:
  Mailbox() = default;
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;
  ~Mailbox();

  void post(const std::string& name, const std::string& bytes);
  void expect(const std::string& name);

  /// Takes what has come, and says whether the exchange has ended.
  bool poll();

  const std::string& letter(const std::string& name) const { return *expected_.at(name); }

 private:
  std::vector<std::string> untaken_;
  std::map<std::string, std::optional<std::string>> expected_;
};

}  // namespace shardcheck::test_double
