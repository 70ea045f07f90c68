#include <limits>
#include <nlohmann/json.hpp>

#include "checker/importers/dumps/data_tree.hpp"
#include "core/base/error.hpp"

namespace shardcheck::traces {
namespace {

using Json = nlohmann::json;
using Type = DataTree::Type;

// Takes the parser's events. A tree of the library's own would cost several times the parsing.
class TreeBuilder {
 public:
  bool null() { return put(tree.add(Type::none)); }
  bool boolean(bool value) { return number_integer(value ? 1 : 0); }
  bool number_integer(int64_t value) { return put(tree.add(Type::integer, value)); }
  bool number_unsigned(uint64_t value) {
    const bool fits = value <= uint64_t(std::numeric_limits<int64_t>::max());
    return fits ? number_integer(int64_t(value)) : put(tree.add(Type::other));
  }
  bool number_float(double, const std::string&) { return put(tree.add(Type::other)); }
  bool binary(const Json::binary_t&) { return put(tree.add(Type::other)); }
  bool string(const std::string& words) { return put(tree.add_text(words)); }
  bool key(const std::string& words) { return string(words); }
  bool start_object(size_t) { return open(Type::dict); }
  bool start_array(size_t) { return open(Type::list); }
  bool end_object() { return end_array(); }
  bool end_array() {
    open_.pop_back();
    return true;
  }
  static bool parse_error(size_t, const std::string&, const Json::exception& error) {
    constexpr size_t longest = 200;  // The message quotes the last token, however long.
    const std::string_view message = error.what();
    throw InputError("JSON " + std::string(message.substr(message.find(' ') + 1, longest)));
  }

  DataTree tree;

 private:
  bool put(DataTree::Node node) {
    if (!open_.empty()) tree.append(open_.back(), node);
    return true;
  }
  bool open(Type type) {
    const DataTree::Node node = tree.add(type);
    put(node);
    open_.push_back(node);
    return true;
  }

  std::vector<DataTree::Node> open_;
};

}  // namespace

DataTree parse_json(std::string_view bytes) {
  TreeBuilder builder;
  Json::sax_parse(bytes.begin(), bytes.end(), &builder);
  return std::move(builder.tree);
}

}  // namespace shardcheck::traces
