#include "checker/importers/text/prefixes.hpp"

#include <algorithm>
#include <array>

#include "checker/importers/text/fields.hpp"

namespace shardcheck::traces {
namespace {

// Each of these takes one prefix off the start of `rest`, if it is there.
using PrefixTaker = bool (*)(std::string_view rest, Prefixes& found);

bool leave(std::string_view rest, Prefixes& found) {
  found.body = rest;
  return true;
}

// `[rank3]:` is PyTorch's. torchrun's is its role and the local rank, and the role may be `rank`.
bool take_rank_tag(std::string_view rest, Prefixes& found) {
  if (!skip(rest, "[")) return false;
  const std::string_view role = rest.substr(0, rest.find_first_not_of(small_letters));
  rest.remove_prefix(role.size());
  const int64_t number = take_rank(rest);
  if (role.empty() || number == not_known || !skip(rest, "]:")) return false;
  Speaker& speaker = found.speaker;
  if (role != "rank") {
    speaker.local_rank = number;
    return leave(rest, found);
  }
  if (speaker.rank != not_known) speaker.local_rank = speaker.rank;
  speaker.rank = number;
  found.marks_uncaught = skip(rest, " ");
  return leave(rest, found);
}

// ` 3: `
bool take_srun_label(std::string_view rest, Prefixes& found) {
  if (found.speaker.rank != not_known || found.speaker.task != not_known) return false;
  rest.remove_prefix(std::min(rest.find_first_not_of(' '), rest.size()));
  const int64_t task = take_rank(rest);
  if (task == not_known || !skip(rest, ": ")) return false;
  found.speaker.task = task;
  return leave(rest, found);
}

// `[1,3]<stderr>:`
bool take_mpirun_tag(std::string_view rest, Prefixes& found) {
  if (!skip(rest, "[") || take_rank(rest) == not_known || !skip(rest, ",")) return false;
  const int64_t task = take_rank(rest);
  if (!skip(rest, "]<stdout>:") && !skip(rest, "]<stderr>:")) return false;
  found.speaker.task = task;
  return leave(rest, found);
}

// `(Worker pid=615, ip=10.0.0.1) `
bool take_ray_tag(std::string_view rest, Prefixes& found) {
  const size_t end = rest.find(") ");
  if (!rest.starts_with('(') || end == nowhere || !has(rest.substr(0, end), "pid=")) return false;
  found.speaker.pid = number_after(rest.substr(0, end), "pid=");
  found.speaker.host = leading_host(after(rest.substr(0, end), "ip="));
  return leave(rest.substr(end + 2), found);
}

// grep's `job.log:`, perhaps with a line number, or pdsh's `node7: ` before a rank's tag.
bool take_file_or_host(std::string_view rest, Prefixes& found) {
  const std::string_view name = rest.substr(0, rest.find_first_of(": "));
  rest.remove_prefix(name.size());
  if (!skip(rest, ":")) return false;
  if (name.ends_with(".log") || name.ends_with(".out") || name.ends_with(".err")) {
    std::string_view numbered = rest;
    return leave(take_number(numbered) != not_known && skip(numbered, ":") ? numbered : rest,
                 found);
  }
  if (!rest.starts_with(" [rank") || leading_host(name) != name ||
      name.find_first_of(decimal_digits) == nowhere)
    return false;
  found.speaker.host = name;
  return leave(rest.substr(1), found);
}

// `2026-03-12T10:20:00.5Z `, or the same in brackets.
bool take_time(std::string_view rest, Prefixes& found) {
  skip(rest, "[");
  constexpr size_t length = 19;
  if (!dated_time(rest)) return false;
  rest.remove_prefix(std::min(rest.find_first_not_of("0123456789.,:+-Z]", length), rest.size()));
  return skip(rest, " ") && leave(rest, found);
}

// Where the first `[rankN]:` at or after `from` begins.
size_t find_rank_tag(std::string_view line, size_t from) {
  for (size_t at = line.find("[rank", from); at != nowhere; at = line.find("[rank", at + 1)) {
    std::string_view rest = line.substr(at + 5);
    if (take_rank(rest) != not_known && rest.starts_with("]:")) return at;
  }
  return nowhere;
}

void take_prefixes(Prefixes& found) {
  static constexpr std::array<PrefixTaker, 6> takers{
      take_rank_tag, take_srun_label, take_mpirun_tag, take_ray_tag, take_time, take_file_or_host};
  constexpr int most = 8;
  for (int i = 0; i < most; ++i) {
    if (std::ranges::none_of(takers, [&](PrefixTaker take) { return take(found.body, found); }))
      return;
  }
}

std::optional<int64_t> time_of_day_on(int64_t month, int64_t day, std::string_view clock) {
  int64_t time = month * 32 + day;
  for (const int64_t unit : {24, 60, 60}) {
    const int64_t part = take_number(clock);
    if (part == not_known || part > unit || (unit == 24 && !clock.starts_with(':')))
      return std::nullopt;
    skip(clock, ":");
    time = time * unit + part;
  }
  return time;
}

}  // namespace

Prefixes prefixes_of(std::string_view line) {
  Prefixes found{.body = line};
  take_prefixes(found);
  found.is_at_start = found.body.size() < line.size();
  // A progress bar, or some prefix that is not known, may come before the rank's.
  if (const size_t tag = found.speaker.rank == not_known ? find_rank_tag(found.body, 0) : nowhere;
      tag != nowhere) {
    found.body.remove_prefix(tag);
    take_prefixes(found);
  }
  return found;
}

size_t end_of_first_speaker(std::string_view line) {
  size_t tag = find_rank_tag(line, 0);
  while (tag != nowhere) {
    const size_t end = line.find(':', tag) + 1;
    tag = find_rank_tag(line, end);
    if (tag != nowhere && tag > end + 1) return tag;
  }
  return line.size();
}

std::optional<int64_t> logged_time(std::string_view body) {
  skip(body, "[");
  if (body.empty() || !has("IWEF", body.substr(0, 1))) return std::nullopt;
  body.remove_prefix(1);
  const int64_t date = take_number(body);
  if (date < 101 || date > 1231 || !skip(body, " ")) return std::nullopt;
  return time_of_day_on(date / 100, date % 100, body);
}

std::optional<int64_t> dated_time(std::string_view words) {
  if (take_number(words) < 1970 || !skip(words, "-")) return std::nullopt;
  const int64_t month = take_number(words);
  const int64_t day = skip(words, "-") ? take_number(words) : not_known;
  if (month < 1 || month > 12 || day < 1 || day > 31 || words.empty()) return std::nullopt;
  return time_of_day_on(month, day, words.substr(1));
}

}  // namespace shardcheck::traces
