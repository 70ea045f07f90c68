#include <algorithm>

#include "compiler/read/reader.hpp"
#include "core/base/error.hpp"

namespace shardcheck {
namespace {

PlacementRule::Entry read_entry(const Yaml& value, const ValueReader& reader) {
  PlacementRule::Entry entry{reader.axis(key_as_value(value))};
  entry.location = value.location;
  entry.cut.axis = entry.axis;
  const Expr expr = parse_expression(value);
  const std::string kind = lower_case(expr.text);
  const auto takes = [&](std::string_view word, size_t least, size_t most) {
    const bool is_word = expr.kind == Expr::Kind::name || expr.kind == Expr::Kind::call;
    return is_word && kind == word && expr.parts.size() >= least && expr.parts.size() <= most;
  };
  const auto integer_argument = [&](size_t position, const std::string& keyword) {
    const auto named = std::ranges::find(expr.parts, keyword, &Expr::keyword);
    const Expr& argument = named == expr.parts.end() ? expr.parts[position] : *named;
    if (!argument.keyword.empty() && argument.keyword != keyword) {
      throw InputError(argument.location, text("{} has no argument `{}`", kind, argument.keyword));
    }
    return at_location(argument.location,
                       [&] { return reader.evaluate(argument).integer(keyword); });
  };
  if (takes("shard", 1, 1)) {
    entry.dim = integer_argument(0, "dim");
  } else if (takes("zigzag", 1, 1)) {
    entry.dim = integer_argument(0, "dim");
    entry.cut = {.axis = entry.axis, .blocks = 2, .mirrored = true};
  } else if (takes("strided", 2, 2)) {
    entry.dim = integer_argument(0, "dim");
    const int64_t blocks = integer_argument(1, "blocks");
    if (blocks < 1 || blocks > 65'536)
      throw InputError(value.location, "`blocks` must be from 1 to 65536");
    entry.cut.blocks = int(blocks);
  } else if (takes("partial", 0, 1)) {
    entry.partial = expr.parts.empty() ? Reduction::sum : parse_reduction(expr.parts[0].text);
    if (!entry.partial)
      throw InputError(expr.parts[0].location, "`partial` takes sum, avg, max or min");
  } else if (takes("grouped", 0, 0)) {
    entry.is_grouped = true;
  } else if (!takes("replicate", 0, 0)) {
    const std::string near =
        suggestion(kind, {"replicate", "shard", "partial", "strided", "zigzag", "grouped"});
    throw InputError(value.location, text("`{}` is no placement", value),
                     (near.empty() ? "" : near + "\n") +
                         "write replicate, shard(DIM), partial(OP), strided(DIM, BLOCKS), "
                         "zigzag(DIM) or grouped");
  }
  return entry;
}

}  // namespace

PlacementRule read_placement(const Yaml& value, std::string pattern, const ValueReader& reader) {
  PlacementRule rule{std::move(pattern), value.key_location};
  if (value.is_map()) {
    for (const Yaml& entry : value.items) rule.entries.push_back(read_entry(entry, reader));
    return rule;
  }
  if (!value.is_list()) {
    throw InputError(
        value.location, text("`{}` does not say on which axis", value),
        "write a map by axis, such as {dp: shard(0)}, or a list by dim, such as [dp, null]");
  }
  rule.ndim = int(value.items.size());
  Axes seen;
  for (int dim = 0; dim < *rule.ndim; ++dim) {
    const Yaml& cuts = value.items[dim];
    if (is_none(cuts)) continue;
    if (cuts.is_scalar() && cuts.text.find('(') != std::string::npos) {
      throw InputError(cuts.location, "a list names the axis that cuts each dim, as in [dp, null]",
                       "to give each axis its placement, write a map, such as {dp: shard(0)}");
    }
    for (const int axis : reader.axes(cuts)) {
      if (contains(seen, axis)) {
        throw InputError(cuts.location,
                         text("the axis `{}` cuts two dims", reader.spec().mesh.name(axis)));
      }
      seen.push_back(axis);
      rule.entries.push_back({.axis = axis, .dim = dim, .cut = {axis}, .location = cuts.location});
    }
  }
  return rule;
}

std::vector<PlacementRule> read_placements(const Yaml& map, const ValueReader& reader) {
  std::vector<PlacementRule> rules;
  for (const Yaml& entry : entries_of(map))
    rules.push_back(read_placement(entry, entry.key, reader));
  return rules;
}

}  // namespace shardcheck
