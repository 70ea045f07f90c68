#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace shardcheck::traces {

/// Plain data from a pickle or from JSON. The nodes lie in flat arrays, as a job's dumps hold tens
/// of millions. A pickle may put one node in many places, even inside itself.
class DataTree {
 public:
  /// A tuple is a list, a truth value an integer, and `other` a float or an integer beyond 64 bits.
  enum class Type : uint8_t { none, integer, text, list, dict, other };
  using Node = uint32_t;

  Node add(Type type, int64_t integer = 0) {
    nodes_.push_back({.type = type, .value = integer});
    return Node(nodes_.size() - 1);
  }

  Node add_text(std::string_view words) {
    const Node node = add(Type::text, int64_t(letters_.size()));
    nodes_[node].length = uint32_t(words.size());
    letters_ += words;
    return node;
  }

  /// A dict takes a key, and then its value.
  void append(Node container, Node item) {
    const auto cell = uint32_t(cells_.size());
    cells_.push_back({item});
    Stored& stored = nodes_[container];
    (stored.first == 0 ? stored.first : cells_[stored.last].next) = cell;
    stored.last = cell;
  }

  Type type(Node node) const { return nodes_[node].type; }
  int64_t integer(Node node) const { return nodes_[node].value; }
  std::string_view words(Node node) const {
    return std::string_view(letters_).substr(size_t(nodes_[node].value), nodes_[node].length);
  }

  /// The size of the data, were nothing in it shared.
  size_t size() const { return cells_.size() + letters_.size(); }

  template <class Visit>
  void for_each_item(Node list, const Visit& visit) const {
    for (uint32_t cell = nodes_[list].first; cell != 0; cell = cells_[cell].next)
      visit(cells_[cell].item);
  }

  template <class Visit>
  void for_each_pair(Node dict, const Visit& visit) const {
    for (uint32_t key = nodes_[dict].first; key != 0; key = cells_[cells_[key].next].next)
      visit(cells_[key].item, cells_[cells_[key].next].item);
  }

  Node root = 0;

 private:
  struct Stored {
    Type type;
    uint32_t length = 0;
    uint32_t first = 0;
    uint32_t last = 0;
    int64_t value = 0;
  };
  struct Cell {
    Node item = 0;
    uint32_t next = 0;
  };

  std::vector<Stored> nodes_;
  std::vector<Cell> cells_{1};  // Cell 0 ends every list.
  std::string letters_;
};

/// The most bytes that either reader takes, so that nodes can be numbered in 32 bits.
constexpr size_t most_dump_bytes = size_t{1} << 30;

/// Reads a pickle as data: whatever would import or call something is refused. Throws InputError.
DataTree parse_pickle(std::string_view bytes);

/// Throws InputError.
DataTree parse_json(std::string_view bytes);

}  // namespace shardcheck::traces
