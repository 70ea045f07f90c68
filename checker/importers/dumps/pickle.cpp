#include <limits>

#include "checker/importers/dumps/data_tree.hpp"
#include "core/base/error.hpp"

namespace shardcheck::traces {
namespace {

using Node = DataTree::Node;
using Type = DataTree::Type;

// The opcodes for plain data, by their names in Python's pickletools. PyTorch writes protocol 2;
// the later ones are in dumps that a script has loaded and saved again.
enum class Opcode : uint8_t {
  mark = '(',
  empty_tuple = ')',
  stop = '.',
  binfloat = 'G',
  binint = 'J',
  binint1 = 'K',
  binint2 = 'M',
  none = 'N',
  binunicode = 'X',
  empty_list = ']',
  append = 'a',
  appends = 'e',
  binget = 'h',
  long_binget = 'j',
  binput = 'q',
  long_binput = 'r',
  setitem = 's',
  tuple = 't',
  setitems = 'u',
  empty_dict = '}',
  proto = 0x80,
  tuple1 = 0x85,
  tuple2 = 0x86,
  tuple3 = 0x87,
  newtrue = 0x88,
  newfalse = 0x89,
  long1 = 0x8a,
  short_binunicode = 0x8c,
  memoize = 0x94,
  frame = 0x95
};

class Unpickler {
 public:
  explicit Unpickler(std::string_view bytes) : bytes_(bytes) {}

  DataTree run() && {
    while (true) {
      opcode_at_ = at_;
      const auto opcode = Opcode(take(1)[0]);
      if (opcode == Opcode::stop) break;
      execute(opcode);
    }
    tree_.root = top();
    return std::move(tree_);
  }

 private:
  static constexpr Node unset = std::numeric_limits<Node>::max();

  [[noreturn]] void fail(std::string_view cause) const {
    throw InputError(text("at byte {}, the pickle {}", opcode_at_, cause));
  }

  std::string_view take(size_t count) {
    if (count > bytes_.size() - at_) fail("is cut short");
    at_ += count;
    return bytes_.substr(at_ - count, count);
  }

  uint64_t take_unsigned(size_t count) {
    const std::string_view digits = take(count);
    uint64_t value = 0;
    for (size_t i = count; i-- > 0;) value = value << 8 | uint8_t(digits[i]);
    return value;
  }

  Node take_signed(size_t count) {
    if (count == 0) return tree_.add(Type::integer);
    if (count > sizeof(int64_t)) {
      take(count);
      return tree_.add(Type::other);
    }
    const size_t unused_bits = 64 - 8 * count;
    return tree_.add(Type::integer, int64_t(take_unsigned(count) << unused_bits) >> unused_bits);
  }

  Node top() const { return stack_[last(1)]; }

  // Where the last `count` items of the stack begin.
  size_t last(size_t count) const {
    if (stack_.size() < count + (marks_.empty() ? 0 : marks_.back())) fail("lacks a value");
    return stack_.size() - count;
  }

  size_t pop_mark() {
    if (marks_.empty()) fail("lacks a mark");
    const size_t mark = marks_.back();
    marks_.pop_back();
    return mark;
  }

  void move_items(size_t first, Node container) {
    for (size_t i = first; i < stack_.size(); ++i) tree_.append(container, stack_[i]);
    stack_.resize(first);
  }

  void make_tuple(size_t first) {
    const Node tuple = tree_.add(Type::list);
    move_items(first, tuple);
    stack_.push_back(tuple);
  }

  void fill(Type type, size_t first) {
    const size_t count = stack_.size() - first;
    const Node container = stack_[last(count + 1)];
    if (tree_.type(container) != type) fail("adds to something that is no list or dict");
    if (type == Type::dict && count % 2 != 0) fail("has a key with no value");
    move_items(first, container);
  }

  void remember(uint64_t slot) {
    if (slot > bytes_.size()) fail("numbers more values than it can hold");
    if (slot >= memo_.size()) memo_.resize(slot + 1, unset);
    memo_[slot] = top();
  }

  Node recall(uint64_t slot) const {
    if (slot >= memo_.size() || memo_[slot] == unset) fail("refers to a value that it never gave");
    return memo_[slot];
  }

  void execute(Opcode opcode) {
    const auto push = [&](Node node) { stack_.push_back(node); };
    switch (opcode) {
      case Opcode::proto: take(1); return;
      case Opcode::frame: take(8); return;
      case Opcode::mark: return marks_.push_back(stack_.size());
      case Opcode::none: return push(tree_.add(Type::none));
      case Opcode::newtrue: return push(tree_.add(Type::integer, 1));
      case Opcode::newfalse: return push(tree_.add(Type::integer, 0));
      case Opcode::binint1: return push(tree_.add(Type::integer, int64_t(take_unsigned(1))));
      case Opcode::binint2: return push(tree_.add(Type::integer, int64_t(take_unsigned(2))));
      case Opcode::binint: return push(take_signed(4));
      case Opcode::long1: return push(take_signed(take_unsigned(1)));
      case Opcode::binfloat: take(8); return push(tree_.add(Type::other));
      case Opcode::binunicode: return push(tree_.add_text(take(take_unsigned(4))));
      case Opcode::short_binunicode: return push(tree_.add_text(take(take_unsigned(1))));
      case Opcode::empty_list:
      case Opcode::empty_tuple: return push(tree_.add(Type::list));
      case Opcode::empty_dict: return push(tree_.add(Type::dict));
      case Opcode::tuple: return make_tuple(pop_mark());
      case Opcode::tuple1: return make_tuple(last(1));
      case Opcode::tuple2: return make_tuple(last(2));
      case Opcode::tuple3: return make_tuple(last(3));
      case Opcode::append: return fill(Type::list, last(1));
      case Opcode::appends: return fill(Type::list, pop_mark());
      case Opcode::setitem: return fill(Type::dict, last(2));
      case Opcode::setitems: return fill(Type::dict, pop_mark());
      case Opcode::binput: return remember(take_unsigned(1));
      case Opcode::long_binput: return remember(take_unsigned(4));
      case Opcode::memoize: return remember(memo_.size());
      case Opcode::binget: return push(recall(take_unsigned(1)));
      case Opcode::long_binget: return push(recall(take_unsigned(4)));
      default:
        fail(
            text("holds more than plain data (opcode {:#04x}), which no Flight Recorder dump "
                 "does; nothing in it was run",
                 int(opcode)));
    }
  }

  std::string_view bytes_;
  size_t at_ = 0;
  size_t opcode_at_ = 0;
  DataTree tree_;
  std::vector<Node> stack_;
  std::vector<size_t> marks_;
  std::vector<Node> memo_;
};

}  // namespace

DataTree parse_pickle(std::string_view bytes) { return Unpickler(bytes).run(); }

}  // namespace shardcheck::traces
