#include "checker/importers/dumps/dump.hpp"

#include <algorithm>
#include <charconv>

#include "checker/importers/common/file_list.hpp"
#include "checker/importers/common/user_code.hpp"
#include "checker/importers/dumps/entries.hpp"
#include "checker/importers/dumps/progress.hpp"
#include "checker/importers/text/fields.hpp"
#include "core/base/error.hpp"
#include "core/base/text.hpp"

namespace shardcheck::traces {
namespace {

using Node = DataTree::Node;
using Type = DataTree::Type;

class DumpReader {
 public:
  explicit DumpReader(const DataTree& tree) : tree_(tree), budget_(4096 + 256 * tree.size()) {}

  std::optional<Dump> run() && {
    std::optional<Node> entries;
    bool is_dump = tree_.type(tree_.root) == Type::list;  // The earliest dumps are a bare list.
    if (is_dump) entries = tree_.root;
    if (tree_.type(tree_.root) == Type::dict) {
      for_each_field(tree_.root, [&](std::string_view key, Node value) {
        if (key == "entries") entries = value;
        if (key == "pg_config") read_groups(value);
        if (key == "pg_status") read_statuses(value);
        if (key == "version") check_version(value);
        is_dump = is_dump || key == "entries" || key == "pg_config";
      });
    }
    if (!is_dump) return std::nullopt;
    if (is_newer_format_) throw InputError("the dump's format is newer than version 2");
    if (entries) read_entries(*entries);
    assign_statuses(dump_, statuses_, id_of_group_);
    return std::move(dump_);
  }

 private:
  // A pickle can repeat one long list in each of many places, which would take for ever to read.
  void spend(size_t effort) {
    if (effort > budget_) throw InputError("the same data is repeated too often for a dump");
    budget_ -= effort;
  }

  Node expect(Node node, Type type, std::string_view what) const {
    if (tree_.type(node) != type) throw InputError(text("`{}` is not {}", field_, what));
    return node;
  }
  std::string_view words(Node node) {
    spend(tree_.words(expect(node, Type::text, "text")).size() / 16);
    return tree_.words(node);
  }
  int64_t number(Node node) const {
    const int64_t value = tree_.integer(expect(node, Type::integer, "a whole number"));
    if (value < 0) throw InputError(text("`{}` is negative", field_));
    return value;
  }

  template <class Visit>
  void for_each_item(Node list, const Visit& visit) {
    tree_.for_each_item(expect(list, Type::list, "a list"), [&](Node item) {
      spend(1);
      visit(item);
    });
  }

  template <class Visit>
  void for_each_field(Node dict, const Visit& visit) {
    const std::string_view outer = field_;
    tree_.for_each_pair(expect(dict, Type::dict, "made of dicts"), [&](Node key, Node value) {
      spend(1);
      if (tree_.type(key) != Type::text || tree_.type(value) == Type::none) return;
      field_ = tree_.words(key);
      visit(field_, value);
    });
    field_ = outer;
  }

  void check_version(Node version) {
    if (tree_.type(version) != Type::text) return;
    const std::string_view written = tree_.words(version);
    int major = 0;
    std::from_chars(written.data(), written.data() + written.size(), major);
    is_newer_format_ = major > 2;
  }

  void read_groups(Node config) {
    for_each_field(config, [&](std::string_view name, Node fields) {
      DumpedGroup& group = dump_.groups[group_named(name)];
      for_each_field(fields, [&](std::string_view key, Node value) {
        if (key == "desc") group.description = words(value);
        if (key != "ranks") return;
        if (tree_.type(value) == Type::list) {
          for_each_item(value, [&](Node rank) {
            group.ranks.push_back(ranks_in(std::to_string(number(rank)))[0]);
          });
        } else {
          group.ranks = ranks_in(words(value));
        }
      });
    });
  }

  // JSON has the numbers as text, and either has -1 for none.
  int64_t status_number(Node node) {
    int64_t value = tree_.type(node) == Type::integer ? tree_.integer(node) : not_known;
    if (tree_.type(node) == Type::text) {
      const std::string_view written = words(node);
      std::from_chars(written.data(), written.data() + written.size(), value);
    }
    return value;
  }

  void read_statuses(Node statuses) {
    for_each_field(statuses, [&](std::string_view group_number, Node fields) {
      GroupStatus& status = statuses_[take_number(group_number)];
      for_each_field(fields, [&](std::string_view key, Node value) {
        if (key == "last_enqueued_collective") status.enqueued = status_number(value);
        if (key == "last_completed_collective") status.completed = status_number(value);
      });
    });
  }

  int group_named(std::string_view name) {
    const auto [entry, is_new] = group_numbers_.try_emplace(name, int(dump_.groups.size()));
    if (is_new) dump_.groups.push_back({std::string(name)});
    return entry->second;
  }

  void read_sizes(Node shapes, EntryTensors& tensors) {
    for_each_item(shapes, [&](Node shape) {
      int64_t count = 1;
      for_each_item(shape, [&](Node size) { count = capped_product(count, number(size)); });
      tensors.counts.push_back(count);
    });
  }

  void read_dtypes(Node list, EntryTensors& tensors) {
    for_each_item(list, [&](Node item) {
      if (tensors.first_dtype.empty()) {
        tensors.first_dtype = words(item);
      } else {
        tensors.later_dtypes.push_back(words(item));
      }
    });
  }

  // The innermost frame outside the libraries; else the innermost.
  int line_of(Node frames) {
    std::string_view file;
    int64_t line = 0;
    bool is_users = false;
    for_each_item(frames, [&](Node frame) {
      if (is_users) return;
      std::string_view own_file;
      int64_t own_line = 0;
      for_each_field(frame, [&](std::string_view key, Node value) {
        if (key == "filename") own_file = words(value);
        if (key == "line" && tree_.type(value) == Type::integer) own_line = tree_.integer(value);
      });
      is_users = !is_library_file(own_file);
      if (is_users || file.empty()) std::tie(file, line) = std::pair(own_file, own_line);
    });
    return dump_.lines.number({std::string(file), line});
  }

  int group_of_entry(Node named) {
    if (tree_.type(named) == Type::text) return group_named(words(named));
    std::string_view name = "0";
    std::string_view description;
    int index = 0;
    for_each_item(named, [&](Node part) { (index++ == 0 ? name : description) = words(part); });
    const int group = group_named(name);
    if (dump_.groups[group].description.empty()) dump_.groups[group].description = description;
    return group;
  }

  DumpEntry read_entry(Node fields) {
    DumpEntry entry;
    int64_t group_number = 0;
    bool is_numbered = false;
    bool is_named = false;
    for_each_field(fields, [&](std::string_view key, Node value) {
      if (key == "profiling_name") {
        entry.name = words(value);
      } else if (key == "process_group") {
        entry.group = group_of_entry(value);
        is_named = true;
      } else if (key == "pg_id") {
        group_number = number(value);
        is_numbered = true;
        const auto status = statuses_.find(group_number);
        if (status != statuses_.end()) entry.status = status->second;
      } else if (key == "collective_seq_id" || key == "seq_id") {
        entry.sequence = number(value);
      } else if (key == "p2p_seq_id") {
        entry.transfer_sequence = number(value);
      } else if (key == "record_id") {
        entry.record_id = number(value);
      } else if (key == "time_created_ns") {
        entry.created = number(value);
      } else if (key == "state") {
        entry.state = words(value);
      } else if (key == "retired") {
        entry.retired = number(value) != 0;
      } else if (key == "input_sizes" || key == "output_sizes") {
        read_sizes(value, key[0] == 'i' ? entry.inputs : entry.outputs);
      } else if (key == "input_dtypes" || key == "output_dtypes") {
        read_dtypes(value, key[0] == 'i' ? entry.inputs : entry.outputs);
      } else if (key == "frames") {
        entry.line = line_of(value);
      }
    });
    if (entry.sequence == not_known) throw InputError("it has no `collective_seq_id`");
    if (!is_named) {
      entry.group = group_named(
          numbered_groups_.try_emplace(group_number, std::to_string(group_number)).first->second);
    }
    if (is_numbered) id_of_group_.try_emplace(entry.group, group_number);
    return entry;
  }

  void read_entries(Node list) {
    field_ = "entries";
    CallCollector collector(dump_);
    int position = 0;
    for_each_item(list, [&](Node fields) {
      try {
        collector.add(read_entry(fields));
        ++position;
      } catch (const InputError& error) {
        throw InputError(text("entry {}: {}", position, error.what()));
      }
    });
    collector.finish();
  }

  const DataTree& tree_;
  size_t budget_;
  std::string_view field_;
  bool is_newer_format_ = false;
  Dump dump_;
  std::map<std::string_view, int> group_numbers_;
  std::map<int64_t, std::string> numbered_groups_;
  std::map<int64_t, GroupStatus> statuses_;  // By `pg_id`.
  std::map<int, int64_t> id_of_group_;
};

}  // namespace

std::vector<int> ranks_in(std::string_view words) {
  std::vector<int> ranks;
  for (size_t at = words.find_first_of(decimal_digits); at != std::string_view::npos;) {
    int rank = most_ranks;
    const char* end = std::from_chars(words.data() + at, words.data() + words.size(), rank).ptr;
    if (rank >= most_ranks)
      throw InputError(text("{} is too great for a rank", std::string(words.data() + at, end)));
    ranks.push_back(rank);
    at = words.find_first_of(decimal_digits, size_t(end - words.data()));
  }
  return ranks;
}

std::optional<Dump> read_dump(const DataTree& tree) { return DumpReader(tree).run(); }

int rank_in_name(const std::string& path) {
  const std::optional<NumberedName> name = numbered_name(path);
  if (!name)
    throw InputError("a dump's rank is the last number in its name, and this name has none");
  if (name->number >= most_ranks)
    throw InputError("the last number in its name is too great for a rank");
  return int(name->number);
}

}  // namespace shardcheck::traces
