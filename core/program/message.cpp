#include "core/program/message.hpp"

#include "core/tensor/elements.hpp"

namespace shardcheck {
namespace {

int64_t total_rows(const std::vector<int64_t>& sizes, int64_t most, const char* name,
                   const char* bound) {
  int64_t total = 0;
  for (const int64_t size : sizes) {
    if (size < 0) throw InputError(text("`{}` is {}, but no size may be negative", name, sizes));
    if (size > most - total) {
      throw InputError(
          text("`{}` is {}, which adds up to more than {}, {}", name, sizes, bound, most));
    }
    total += size;
  }
  return total;
}

}  // namespace

void Message::set_sizes(const Tensor& sent, const Tensor& received, Device& device) {
  const auto read = [&](const Tensor& sizes) {
    return device.has_values() ? values_of<int64_t>(device.download(sizes))
                               : std::vector<int64_t>(sizes.count());
  };
  Sized own{call(), *result_type};
  own.call.planned_rows.reset();
  own.call.split_sizes = read(sent);
  own.call.concat_sizes = read(received);
  const int dim = own.call.split_dim;
  operand = operand.narrow(dim, {0, total_rows(own.call.split_sizes, operand.shape()[dim],
                                               "send_sizes", "the rows that there are")});
  own.result_type.shape[dim] =
      total_rows(own.call.concat_sizes, result_type->shape[dim], "recv_sizes", "`at_most`");
  sized = std::make_shared<const Sized>(std::move(own));
  result_type = &sized->result_type;
}

CallTerms Message::terms_with_parts(int members) const {
  const Call& own = call();
  CallTerms terms{.kind = own.kind, .dtype = operand.dtype(), .count = operand.count()};
  for (int member = 0; member < members; ++member) {
    const Shape& from = operand.shape();
    const Shape& to = result_type->shape;
    terms.sent.push_back(
        element_count(with_dim(from, own.split_dim, own.split_part(from, members, member).length)));
    terms.received.push_back(
        element_count(with_dim(to, own.concat_dim, own.concat_part(to, members, member).length)));
  }
  return terms;
}

}  // namespace shardcheck
