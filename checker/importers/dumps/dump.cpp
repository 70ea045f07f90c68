#include "checker/importers/dumps/dump.hpp"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "checker/importers/spellings.hpp"
#include "core/base/error.hpp"
#include "core/base/text.hpp"

namespace shardcheck::traces {
namespace {

using Node = DataTree::Node;
using Type = DataTree::Type;

constexpr std::string_view digits = "0123456789";

// Every number in `words`. One too great for a rank is an error.
std::vector<int> ranks_in(std::string_view words) {
  std::vector<int> ranks;
  for (size_t at = words.find_first_of(digits); at != std::string_view::npos;) {
    int rank = most_ranks;
    const char* end = std::from_chars(words.data() + at, words.data() + words.size(), rank).ptr;
    if (rank >= most_ranks)
      throw InputError(text("{} is too great for a rank", std::string(words.data() + at, end)));
    ranks.push_back(rank);
    at = words.find_first_of(digits, size_t(end - words.data()));
  }
  return ranks;
}

std::optional<ElementType> dumped_type(std::string_view name) {
  static const std::map<std::string_view, std::string_view> names{
      {"Float", "float32"}, {"Double", "float64"}, {"Half", "float16"}, {"Long", "int64"},
      {"Int", "int32"},     {"Short", "int16"},    {"Char", "int8"},    {"Byte", "uint8"}};
  if (name.empty()) return std::nullopt;
  const auto found = names.find(name);
  return type_named(found == names.end() ? name : found->second);
}

bool is_framework_file(std::string_view file) {
  return file.find("/torch/") != std::string_view::npos || file.starts_with("torch/") ||
         file.starts_with('<');
}

struct Entry {
  std::string_view name = {};
  std::string_view group_name = "0";
  std::string_view group_description = {};
  std::string_view state = {};
  std::string_view input_dtype = {};
  std::string_view output_dtype = {};
  BufferSizes buffers = {};
  int64_t sequence = not_known;
  int64_t transfer_sequence = 0;
  int64_t record_id = 0;
  int64_t created = 0;
  bool retired = false;
  int line = 0;
};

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
        if (key == "version") check_version(value);
        is_dump = is_dump || key == "entries" || key == "pg_config";
      });
    }
    if (!is_dump) return std::nullopt;
    if (is_newer_format_) throw InputError("the dump's format is newer than version 2");
    if (entries) read_entries(*entries);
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

  int group_named(std::string_view name) {
    const auto [entry, is_new] = group_numbers_.try_emplace(name, int(dump_.groups.size()));
    if (is_new) dump_.groups.push_back({std::string(name)});
    return entry->second;
  }

  int64_t element_count(Node shapes) {
    int64_t total = not_known;
    for_each_item(shapes, [&](Node shape) {
      int64_t count = 1;
      for_each_item(shape, [&](Node size) { count = capped_product(count, number(size)); });
      total = capped_sum(std::max<int64_t>(total, 0), count);
    });
    return total;
  }

  std::string_view first_of(Node list) {
    std::string_view first;
    for_each_item(list, [&](Node item) { first = first.empty() ? words(item) : first; });
    return first;
  }

  // The innermost frame outside PyTorch; else the innermost.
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
      is_users = !is_framework_file(own_file);
      if (is_users || file.empty()) std::tie(file, line) = std::pair(own_file, own_line);
    });
    return dump_.lines.number({std::string(file), line});
  }

  void read_group_of(Entry& entry, Node named) {
    if (tree_.type(named) == Type::text) {
      entry.group_name = words(named);
      return;
    }
    int index = 0;
    for_each_item(named, [&](Node part) {
      (index++ == 0 ? entry.group_name : entry.group_description) = words(part);
    });
  }

  Entry read_entry(Node fields) {
    Entry entry;
    std::optional<int64_t> group_number;
    bool is_named = false;
    for_each_field(fields, [&](std::string_view key, Node value) {
      if (key == "profiling_name") {
        entry.name = words(value);
      } else if (key == "process_group") {
        read_group_of(entry, value);
        is_named = true;
      } else if (key == "pg_id") {
        group_number = number(value);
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
        (key[0] == 'i' ? entry.buffers.input : entry.buffers.output) =
            if_known(element_count(value));
      } else if (key == "input_dtypes" || key == "output_dtypes") {
        (key[0] == 'i' ? entry.input_dtype : entry.output_dtype) = first_of(value);
      } else if (key == "frames") {
        entry.line = line_of(value);
      }
    });
    if (entry.sequence == not_known) throw InputError("it has no `collective_seq_id`");
    if (!is_named && group_number) {
      entry.group_name =
          numbered_groups_.try_emplace(*group_number, std::to_string(*group_number)).first->second;
    }
    return entry;
  }

  void read_entries(Node list) {
    field_ = "entries";
    int position = 0;
    for_each_item(list, [&](Node fields) {
      try {
        const Entry entry = read_entry(fields);
        if (position == 0) dump_.has_wrapped = entry.record_id > 0;
        add(entry, position++);
      } catch (const InputError& error) {
        throw InputError(text("entry {}: {}", position, error.what()));
      }
    });
  }

  CallState state_of(const Entry& entry) const {
    if (entry.state == "completed") return CallState::finished;
    if (entry.retired)
      return entry.name.starts_with("gloo") ? CallState::made : CallState::timed_out;
    return entry.state == "started" ? CallState::started : CallState::queued;
  }

  void add(const Entry& entry, int position) {
    const size_t colon = entry.name.find(':');
    if (colon != std::string_view::npos) dump_.library = library_named(entry.name.substr(0, colon));
    const std::string_view name = entry.name.substr(colon + 1);
    CallTerms terms{
        .kind = pytorch_kind(name.substr(0, name.find(' '))),
        .dtype = dumped_type(entry.input_dtype.empty() ? entry.output_dtype : entry.input_dtype),
        .buffers = entry.buffers};
    terms.counts_may_differ = terms.info().has_own_counts;
    DumpedCall call{{.sequence = entry.sequence,
                     .moment = entry.created,
                     .position = position,
                     .line = entry.line,
                     .state = state_of(entry)},
                    group_named(entry.group_name)};
    std::string& description = dump_.groups[call.group].description;
    if (description.empty()) description = entry.group_description;
    if (terms.is_transfer()) {
      if (const std::vector<int> ends = ranks_in(name); ends.size() == 2) call.peer_index = ends[1];
      terms.buffers = {.input = std::max(terms.buffers.input, terms.buffers.output)};
    }

    // The entries of a batch share their numbers. The one that ends it has the batch's true state.
    const std::tuple numbers(call.group, entry.sequence, entry.transfer_sequence);
    const bool continues = numbers == batch_numbers_ && batch_start_ < dump_.calls.size();
    const bool after_transfer =
        continues && dump_.terms[dump_.calls.back().call.terms].is_transfer();
    if (after_transfer && is_coalesced(terms)) return end_batch_of_transfers(call);
    if (continues && !after_transfer && !terms.is_transfer()) return merge(terms, call);
    if (!after_transfer) batch_start_ = dump_.calls.size();
    batch_numbers_ = numbers;
    if (!terms.is_transfer()) last_sequence_[call.group] = entry.sequence;
    // The first entries of a wrapped buffer may be only the end of a batch.
    if (position == 0 && dump_.has_wrapped && name.find("coalesced") != std::string_view::npos)
      terms = {};
    call.call.terms = dump_.terms.number(terms);
    call.call.sequence -= numbers_spent_on_transfers_[call.group];
    dump_.calls.push_back(call);
  }

  void end_batch_of_transfers(const DumpedCall& end) {
    for (size_t i = batch_start_; i < dump_.calls.size(); ++i) {
      dump_.calls[i].call.state = end.call.state;
      dump_.calls[i].call.position = end.call.position;
    }
    batch_start_ = dump_.calls.size();
    // PyTorch 2.4 counts such a batch as a collective, though only some members make it.
    int64_t& last = last_sequence_[end.group];
    if (!dump_.has_wrapped && end.call.sequence == last + 1) {
      ++numbers_spent_on_transfers_[end.group];
      last = end.call.sequence;
    }
  }

  // Coalesced collectives count as one call, of all their elements.
  void merge(const CallTerms& more, const DumpedCall& next) {
    TracedCall& call = dump_.calls.back().call;
    call.state = next.call.state;
    CallTerms terms = dump_.terms[call.terms];
    terms.add_to_bucket(more);
    call.terms = call.position == 0 && dump_.has_wrapped ? 0 : dump_.terms.number(terms);
  }

  const DataTree& tree_;
  size_t budget_;
  std::string_view field_;
  bool is_newer_format_ = false;
  Dump dump_;
  std::map<std::string_view, int> group_numbers_;
  std::map<int64_t, std::string> numbered_groups_;
  std::tuple<int, int64_t, int64_t> batch_numbers_;
  size_t batch_start_ = 0;
  std::map<int, int64_t> last_sequence_;
  std::map<int, int64_t> numbers_spent_on_transfers_;
};

}  // namespace

std::optional<Dump> read_dump(const DataTree& tree) { return DumpReader(tree).run(); }

int rank_in_name(const std::string& path) {
  const std::string name = std::filesystem::path(path).filename().string();
  const size_t end = name.find_last_of(digits);
  if (end == std::string::npos)
    throw InputError("a dump's rank is the last number in its name, and this name has none");
  return ranks_in(name.substr(name.find_last_not_of(digits, end) + 1))[0];
}

}  // namespace shardcheck::traces
