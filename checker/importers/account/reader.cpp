#include "checker/importers/account/reader.hpp"

#include "checker/importers/common/file_list.hpp"
#include "core/mesh/mesh.hpp"

namespace shardcheck::traces {

Quote LogLine::quote() const {
  constexpr size_t longest = 400;
  const std::string_view words = trimmed(body);
  return {.file = speaker.file,
          .line = number,
          .moment = moment,
          .time = logged_time(words),
          .words = valid_utf8(words.substr(0, longest)) + (words.size() > longest ? "..." : "")};
}

int64_t rank_named_in(const std::string& path) {
  const std::optional<NumberedName> name = numbered_name(path);
  if (!name || name->number >= most_ranks) return not_known;
  std::string before = lower_case(name->before);
  std::erase_if(before, [](char letter) { return has("_-.", {&letter, 1}); });
  const bool is_global = !before.ends_with("localrank") && !before.ends_with("noderank");
  return before.ends_with("rank") && is_global ? name->number : not_known;
}

}  // namespace shardcheck::traces
