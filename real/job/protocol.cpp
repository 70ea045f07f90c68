// Both ends are the same program, so a message is its fields' bytes, in order. The fields of a
// struct are found by the compiler: one that is added to a program cannot be forgotten here.
#include "real/job/protocol.hpp"

#include <cstdlib>
#include <cstring>

#include "core/tensor/elements.hpp"

namespace shardcheck::real {
namespace {

struct AnyField {
  template <class T>
  operator T() const {  // NOLINT(google-explicit-constructor): it stands for any initialiser.
    std::abort();
  }
};

template <class T, class... Fields>
constexpr size_t field_count() {
  if constexpr (requires { T{Fields{}..., AnyField{}}; }) {
    return field_count<T, Fields..., AnyField>();
  } else {
    return sizeof...(Fields);
  }
}

template <class T, class Visit>
void visit_fields(T& whole, Visit& visit) {
  constexpr size_t count = field_count<std::remove_const_t<T>>();
  const auto each = [&](auto&... fields) { (visit(fields), ...); };
  // NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are names.
#define SHARDCHECK_FIELDS(n, ...) \
  if constexpr (count == n) {     \
    auto& [__VA_ARGS__] = whole;  \
    each(__VA_ARGS__);            \
  }
  static_assert(count >= 1 && count <= 17);
  SHARDCHECK_FIELDS(1, a)
  SHARDCHECK_FIELDS(2, a, b)
  SHARDCHECK_FIELDS(3, a, b, c)
  SHARDCHECK_FIELDS(4, a, b, c, d)
  SHARDCHECK_FIELDS(5, a, b, c, d, e)
  SHARDCHECK_FIELDS(6, a, b, c, d, e, f)
  SHARDCHECK_FIELDS(7, a, b, c, d, e, f, g)
  SHARDCHECK_FIELDS(8, a, b, c, d, e, f, g, h)
  SHARDCHECK_FIELDS(9, a, b, c, d, e, f, g, h, i)
  SHARDCHECK_FIELDS(10, a, b, c, d, e, f, g, h, i, j)
  SHARDCHECK_FIELDS(11, a, b, c, d, e, f, g, h, i, j, k)
  SHARDCHECK_FIELDS(12, a, b, c, d, e, f, g, h, i, j, k, l)
  SHARDCHECK_FIELDS(13, a, b, c, d, e, f, g, h, i, j, k, l, m)
  SHARDCHECK_FIELDS(14, a, b, c, d, e, f, g, h, i, j, k, l, m, n)
  SHARDCHECK_FIELDS(15, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o)
  SHARDCHECK_FIELDS(16, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p)
  SHARDCHECK_FIELDS(17, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q)
#undef SHARDCHECK_FIELDS
}

class Writer {
 public:
  template <class T>
  void operator()(const T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      parcel.fields.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else {
      visit_fields(value, *this);
    }
  }

  template <class T, class Allocator>
  void operator()(const std::vector<T, Allocator>& items) {
    (*this)(items.size());
    for (const T& item : items) (*this)(item);
  }

  template <class... Kinds>
  void operator()(const std::variant<Kinds...>& one) {
    (*this)(one.index());
    std::visit(*this, one);
  }

  void operator()(const std::string& word) {
    (*this)(word.size());
    parcel.fields += word;
  }

  void operator()(const SharedRanks& ranks) { (*this)(*ranks); }

  // An instruction's `reason`, which is for reports.
  void operator()(const char* const& /*words*/) {}

  void operator()(const Mesh& mesh) {
    std::vector<int> sizes(mesh.axis_count());
    for (int axis = 0; axis < mesh.axis_count(); ++axis) sizes[axis] = mesh.size(axis);
    (*this)(mesh.names());
    (*this)(sizes);
  }

  void operator()(const Tensor& tensor) {
    (*this)(tensor.type());
    parcel.tensors.push_back(dense_as(tensor, tensor.dtype()));
  }

  Parcel parcel;
};

class Reader {
 public:
  explicit Reader(const Parcel& parcel) : rest_(parcel.fields), tensors_(parcel.tensors) {}

  template <class T>
  T read() {
    T value{};
    (*this)(value);
    return value;
  }

  template <class T>
  void operator()(T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      std::memcpy(static_cast<void*>(&value), take(sizeof value).data(), sizeof value);
    } else {
      visit_fields(value, *this);
    }
  }

  template <class T, class Allocator>
  void operator()(std::vector<T, Allocator>& items) {
    for (auto count = read<size_t>(); count > 0; --count) (*this)(items.emplace_back());
  }

  template <class... Kinds>
  void operator()(std::variant<Kinds...>& one) {
    auto index = read<size_t>();
    if (!((index-- == 0 && ((*this)(one.template emplace<Kinds>()), true)) || ...)) refuse();
  }

  void operator()(std::string& word) { word = take(read<size_t>()); }
  void operator()(SharedRanks& ranks) { ranks = std::make_shared<const Group>(read<Group>()); }
  void operator()(const char*& /*words*/) {}

  void operator()(Mesh& mesh) {
    auto names = read<std::vector<std::string>>();
    mesh = Mesh(std::move(names), read<std::vector<int>>());
  }

  void operator()(Tensor& tensor) {
    const auto type = read<TensorType>();
    check_shape(type.shape);
    if (tensors_.empty() || tensors_[0].type().bytes() != type.bytes()) refuse();
    const auto owner = std::make_shared<Tensor>(tensors_[0]);
    tensor = Tensor(type, {owner, owner->data()});
    tensors_ = tensors_.subspan(1);
  }

 private:
  [[noreturn]] static void refuse() { throw std::runtime_error("a message is damaged"); }

  std::string_view take(size_t length) {
    if (length > rest_.size()) refuse();
    const std::string_view taken = rest_.substr(0, length);
    rest_.remove_prefix(length);
    return taken;
  }

  std::string_view rest_;
  std::span<const Tensor> tensors_;
};

template <class T>
Parcel encoded(const T& message) {
  Writer writer;
  writer(message);
  return std::move(writer.parcel);
}

}  // namespace

Parcel encode(const Command& command) { return encoded(command); }
Parcel encode(const Report& report) { return encoded(report); }
Command decode_command(const Parcel& parcel) { return Reader(parcel).read<Command>(); }
Report decode_report(const Parcel& parcel) { return Reader(parcel).read<Report>(); }

}  // namespace shardcheck::real
