// Both ends are the same program, so a message is its fields' bytes, in order. The fields of a
// struct are found by the compiler: one that is added to a program cannot be forgotten here.
#include "real/job/protocol.hpp"

#include <boost/pfr/core.hpp>
#include <cstdlib>
#include <cstring>

#include "core/tensor/elements.hpp"

namespace shardcheck::real {
namespace {

template <class T>
concept Sequence = requires(T items) {
  items.emplace_back();
};

class Writer {
 public:
  template <class T>
  void operator()(const T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      parcel.fields.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else {
      boost::pfr::for_each_field(value, [this](auto& field) { (*this)(field); });
    }
  }

  template <Sequence Items>
  void operator()(const Items& items) {
    (*this)(items.size());
    for (const auto& item : items) (*this)(item);
  }

  template <class T>
  void operator()(const std::optional<T>& maybe) {
    (*this)(maybe.has_value());
    if (maybe) (*this)(*maybe);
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

  template <class T>
  void operator()(const std::shared_ptr<const T>& shared) {
    (*this)(shared != nullptr);
    if (shared) (*this)(*shared);
  }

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
      boost::pfr::for_each_field(value, [this](auto& field) { (*this)(field); });
    }
  }

  template <Sequence Items>
  void operator()(Items& items) {
    for (auto count = read<size_t>(); count > 0; --count) (*this)(items.emplace_back());
  }

  template <class T>
  void operator()(std::optional<T>& maybe) {
    if (read<bool>()) (*this)(maybe.emplace());
  }

  template <class... Kinds>
  void operator()(std::variant<Kinds...>& one) {
    auto index = read<size_t>();
    if (!((index-- == 0 && ((*this)(one.template emplace<Kinds>()), true)) || ...)) refuse();
  }

  template <class T>
  void operator()(std::shared_ptr<const T>& shared) {
    if (read<bool>()) shared = std::make_shared<const T>(read<T>());
  }

  void operator()(std::string& word) { word = take(read<size_t>()); }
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
