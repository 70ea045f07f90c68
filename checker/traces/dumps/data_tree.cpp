#include "checker/traces/dumps/data_tree.hpp"

namespace shardcheck::traces {

DataTree::Node DataTree::add(Type type, int64_t integer) {
  nodes_.push_back({.type = type, .value = integer});
  return Node(nodes_.size() - 1);
}

DataTree::Node DataTree::add_text(std::string_view words) {
  const Node node = add(Type::text, int64_t(letters_.size()));
  nodes_[node].length = uint32_t(words.size());
  letters_ += words;
  return node;
}

void DataTree::append(Node container, Node item) {
  const auto cell = uint32_t(cells_.size());
  cells_.push_back({item});
  Stored& stored = nodes_[container];
  (stored.first == 0 ? stored.first : cells_[stored.last].next) = cell;
  stored.last = cell;
}

}  // namespace shardcheck::traces
