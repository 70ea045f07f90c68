#include <algorithm>
#include <cctype>
#include <map>

#include "compiler/ops/composites.hpp"
#include "core/base/error.hpp"

namespace shardcheck {
namespace {

using Labels = std::vector<int>;

// Letters are their own labels. The dims under `...` are numbered from the right, from here on.
constexpr int first_batch_label = 128;

struct Term {
  Value value;
  Labels labels;
};

Labels batch_labels(int count) {
  Labels labels;
  for (int i = count; i-- > 0;) labels.push_back(first_batch_label + i);
  return labels;
}

Labels joined(Labels first, const Labels& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

template <class Predicate>
Term without(const Term& term, const Predicate& drops, bool by_summing) {
  std::vector<int> dims;
  Labels kept;
  for (int dim = 0; dim < term.value.ndim(); ++dim) {
    drops(dim) ? dims.push_back(dim) : kept.push_back(term.labels[dim]);
  }
  if (dims.empty()) return term;
  return {by_summing ? reduce(term.value, Reduction::sum, dims) : squeeze(term.value, dims), kept};
}

Term summed_to(const Term& term, const Labels& needed) {
  return without(
      term, [&](int dim) { return !contains(needed, term.labels[dim]); }, true);
}

// Drops the dims of size 1 that broadcast against the other term.
Term unbroadcast(const Term& term, const Term& other, int first_label) {
  return without(
      term,
      [&](int dim) {
        const auto shared = std::ranges::find(other.labels, term.labels[dim]);
        return term.labels[dim] >= first_label && term.value.size(dim) == 1 &&
               shared != other.labels.end() && other.value.size(shared - other.labels.begin()) != 1;
      },
      false);
}

// Keeps the diagonal wherever a label is repeated.
Term without_repeats(Term term) {
  for (int dim = term.value.ndim(); dim-- > 0;) {
    const int first = int(std::ranges::find(term.labels, term.labels[dim]) - term.labels.begin());
    if (first == dim) continue;
    const Value x = term.value;
    if (x.size(first) != x.size(dim))
      throw InputError(text("a repeated label names unequal dims of {}", x.shape()));
    const Value diagonal = map(Function::eq, {indices_along(*x.graph, x.size(dim), first, x.ndim()),
                                              indices_along(*x.graph, x.size(dim), dim, x.ndim())});
    term.value = where(diagonal, x, integer_constant(*x.graph, 0));
    term = without(
        term, [&](int other) { return other == dim; }, true);
  }
  return term;
}

Labels parse_labels(std::string_view written, int dims_under_dots) {
  Labels labels;
  for (size_t at = 0; at < written.size(); ++at) {
    if (at == written.find("...")) {
      labels = joined(labels, batch_labels(std::max(dims_under_dots, 0)));
      at += 2;
    } else if (std::isalpha(static_cast<unsigned char>(written[at])) != 0) {
      labels.push_back(written[at]);
    } else {
      throw InputError(text("`{}` in an einsum may hold only letters and one `...`", written));
    }
  }
  return labels;
}

Labels result_labels(std::optional<std::string_view> written, const std::vector<Term>& terms) {
  std::map<int, int> uses;
  for (const Term& term : terms) {
    for (const int label : term.labels) ++uses[label];
  }
  const auto batch_dims = int(std::distance(uses.lower_bound(first_batch_label), uses.end()));
  Labels labels = written ? parse_labels(*written, batch_dims) : batch_labels(batch_dims);
  for (const auto& [label, count] : uses) {
    if (!written && count == 1 && label < first_batch_label) labels.push_back(label);
  }
  for (const int label : labels) {
    if (!uses.contains(label) || std::ranges::count(labels, label) > 1) {
      throw InputError(
          text("the result's `{}` must be in an operand, and once in the result", char(label)));
    }
  }
  return labels;
}

}  // namespace

Value matmul(Value a, Value b) {
  if (a.ndim() == 0 || b.ndim() == 0) {
    throw InputError(text("cannot multiply {} by {}: both need a dim", a.shape(), b.shape()),
                     "use `*` for a scalar");
  }
  const Labels rows = a.ndim() > 1 ? Labels{'m'} : Labels{};
  const Labels columns = b.ndim() > 1 ? Labels{'n'} : Labels{};
  const Term left{a, joined(joined(batch_labels(std::max(a.ndim() - 2, 0)), rows), {'k'})};
  const Term right{b, joined(joined(batch_labels(std::max(b.ndim() - 2, 0)), {'k'}), columns)};
  const Labels result =
      joined(joined(batch_labels(std::max({a.ndim(), b.ndim(), 2}) - 2), rows), columns);
  const Term x = unbroadcast(left, right, first_batch_label);
  const Term y = unbroadcast(right, left, first_batch_label);
  return contract(x.value, y.value, {x.labels, y.labels, result});
}

Value linear(Value x, Value weight, Value bias) {
  if (x.ndim() == 0 || weight.ndim() < 1 || weight.ndim() > 2 || x.size(-1) != weight.size(-1)) {
    throw InputError(
        text("a linear layer cannot take {} with a weight of {}", x.shape(), weight.shape()),
        "the weight is [out, in], and the input's last dim is `in`");
  }
  const Labels batch = batch_labels(x.ndim() - 1);
  const Labels out = weight.ndim() == 2 ? Labels{'o'} : Labels{};
  const Value product =
      contract(x, weight, {joined(batch, {'i'}), joined(out, {'i'}), joined(batch, out)});
  return bias ? product + bias : product;
}

Value einsum(std::string_view equation, std::vector<Value> operands) {
  std::string compact(equation);
  std::erase(compact, ' ');
  const size_t arrow = compact.find("->");
  const std::vector<std::string> written = split(compact.substr(0, arrow), ',');
  if (written.size() != operands.size()) {
    throw InputError(text("\"{}\" is for {}, not {}", equation,
                          counted(int64_t(written.size()), "operand"), operands.size()));
  }
  std::vector<Term> terms;
  for (size_t i = 0; i < operands.size(); ++i) {
    terms.push_back(
        {operands[i], parse_labels(written[i], operands[i].ndim() - int(written[i].size()) + 3)});
    if (int(terms[i].labels.size()) != operands[i].ndim()) {
      throw InputError(text("`{}` does not fit operand {}, of shape {}", written[i], i + 1,
                            operands[i].shape()));
    }
  }
  std::optional<std::string_view> after_arrow;
  if (arrow != std::string::npos) after_arrow = std::string_view(compact).substr(arrow + 2);
  const Labels result = result_labels(after_arrow, terms);

  Term so_far = without_repeats(terms[0]);
  for (size_t i = 1; i < terms.size(); ++i) {
    Labels needed = result;
    for (size_t later = i + 1; later < terms.size(); ++later)
      needed = joined(needed, terms[later].labels);
    const Term next = without_repeats(terms[i]);
    Term a = unbroadcast(so_far, next, 0);
    Term b = unbroadcast(next, so_far, 0);
    a = summed_to(a, joined(needed, b.labels));
    b = summed_to(b, joined(needed, a.labels));
    Labels kept;
    for (const int label : needed) {
      if ((contains(a.labels, label) || contains(b.labels, label)) && !contains(kept, label))
        kept.push_back(label);
    }
    so_far = {contract(a.value, b.value, {a.labels, b.labels, kept}), kept};
  }
  so_far = summed_to(so_far, result);
  Shape order;
  for (const int label : result)
    order.push_back(std::ranges::find(so_far.labels, label) - so_far.labels.begin());
  return permute(so_far.value, order);
}

}  // namespace shardcheck
