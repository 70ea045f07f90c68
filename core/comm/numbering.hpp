#pragma once

#include <map>
#include <vector>

namespace shardcheck {

/// Numbers equal values alike, from 0 for the default value. A job has millions of calls, but few
/// distinct terms and lines.
template <class Value>
class Numbering {
 public:
  Numbering() { number(Value{}); }

  int number(const Value& value) {
    const auto [entry, is_new] = numbers_.try_emplace(value, int(values_.size()));
    if (is_new) values_.push_back(value);
    return entry->second;
  }

  /// For a value that no other will equal.
  int add(Value value) {
    values_.push_back(std::move(value));
    return int(values_.size() - 1);
  }
  const Value& operator[](int number) const { return values_[number]; }
  const std::vector<Value>& values() const { return values_; }

 private:
  std::vector<Value> values_;
  std::map<Value, int> numbers_;
};

}  // namespace shardcheck
