#include <algorithm>
#include <array>

#include "checker/importers/logs/fields.hpp"
#include "checker/importers/logs/log.hpp"
#include "core/base/text.hpp"
#include "core/mesh/mesh.hpp"

namespace shardcheck::traces {
namespace {

constexpr std::string_view call_mark = ": opCount ";
constexpr std::string_view info_mark = " NCCL INFO ";

// The kind with the longest name that `words` end with; null if there is none.
const KindInfo* kind_ending(std::string_view words) {
  const KindInfo* found = nullptr;
  size_t longest = 0;
  for (const KindInfo& info : kind_table) {
    for (const std::string_view name : info.nccl_names) {
      if (name.size() <= longest || !words.ends_with(name)) continue;
      found = &info;
      longest = name.size();
    }
  }
  return found;
}

std::optional<CallTerms> terms_of_call(const KindInfo& info, std::string_view fields) {
  constexpr std::array dtypes{"int8",    "uint8",    "int32",       "uint32",
                              "int64",   "uint64",   "float16",     "float32",
                              "float64", "bfloat16", "float8_e4m3", "float8_e5m2"};
  constexpr std::array ops{"sum", "prod", "max", "min", "avg"};
  const int64_t count = number_after(fields, " count ");
  const int64_t dtype = number_after(fields, " datatype ");
  const int64_t op = number_after(fields, " op ");
  const int64_t root = number_after(fields, " root ");
  if (std::min({count, dtype, op, root}) == not_known || root >= most_ranks) return std::nullopt;
  CallTerms terms{.kind = info.kind,
                  .dtype = size_t(dtype) < dtypes.size() ? type_named(dtypes[dtype])
                                                         : OtherType{text("datatype {}", dtype)},
                  .buffers = {.input = count}};
  // A greater op is a process's own handle on one that it made, which can only be of one sort.
  if (info.reduces) terms.op = size_t(op) < ops.size() ? reduction_named(ops[op]) : premul_sum();
  if (info.root == RootMeaning::member) terms.root = int(root);
  return terms;
}

// Whether a call's line goes on from its header with `words`, and perhaps more.
bool begins_call(std::string_view words) {
  return std::ranges::any_of(kind_table, [&](const KindInfo& info) {
    return std::ranges::any_of(info.nccl_names, [&](std::string_view name) {
      return !name.empty() && text("{}{}{}", info_mark, name, call_mark).starts_with(words);
    });
  });
}

// Someone has left lines out, and says so.
bool marks_gap(std::string_view line) {
  const std::string_view bare = trimmed(line);
  if (bare.find_first_not_of(".[]() ") == nowhere) return has(bare, "...");
  if (bare.size() > 100) return false;
  if (bare == "…" || bare == "[…]" || bare == "<snip>" || bare == "[snip]") return true;
  const std::string words = lower_case(bare);
  return (has(words, " lines") || has(words, " messages")) &&
         (has(words, "omitted") || has(words, "truncated") || has(words, "suppressed"));
}

// Ray prints one of the lines that differ only in their numbers, and syslog one of equal lines.
bool is_folded(std::string_view line) {
  return has(line, "x across cluster]") || has(line, "message repeated ");
}

}  // namespace

bool may_count_bytes(const Log& log) {
  constexpr int64_t last_to_count_bytes = 221;
  return log.nccl_version <= last_to_count_bytes &&
         std::ranges::none_of(log.terms.values(), [](const CallTerms& terms) {
           return (terms.kind == Collective::all_gather || terms.kind == Collective::broadcast) &&
                  terms.dtype != type_named("int8");
         });
}

void LogReader::begin_file(std::string path) {
  log_.files.push_back(std::move(path));
  line_ = 0;
}

void LogReader::read_line(std::string_view line, bool is_new) {
  if (is_new) ++line_;
  ++moment_;
  std::string plain;
  if (has(line, "\x1b[")) line = plain = without_colour_codes(line);
  if (const int64_t rank = has(line, "[rank") ? last_rank_prefix(line) : not_known;
      rank != not_known) {
    insert_sorted(log_.ranks_heard, int(rank));
  }
  if (has(line, "ChildFailedError")) log_.has_launchers_end = true;
  if (has(line, call_mark)) {
    read_calls(line);
  } else {
    read_piece_of_call(line);
  }
  if (has(line, " COMPLETE") || has(line, "Init START")) read_lifetime(line);
  const bool is_watchdogs = has(line, "WorkNCCL(") || has(line, "ast enqueued");
  if (is_watchdogs) read_watchdog(line);
  if (is_folded(line)) {
    if (is_watchdogs) log_.has_folded_timeouts = true;
    if (!first_folded_ && (has(line, call_mark) || has(line, "Init COMPLETE")))
      first_folded_ = here();
  }
  if (const std::string_view version = after(line, "NCCL version 2."); !version.empty()) {
    if (const int64_t minor = number_after(version, ""); minor != not_known)
      log_.nccl_version = std::max(log_.nccl_version, 200 + minor);
  }
  if (has_calls_ && late_warning_.empty() && has(line, "NCCL WARN ")) {
    late_warning_ = text("{}:{}: {}", log_.files.back(), line_,
                         trimmed(after(line, "NCCL WARN ").substr(0, 200)));
  }
  if (marks_gap(line)) leave_gap();
}

void LogReader::leave_gap() {
  for (const auto& [key, handle] : open_) log_.handles[handle].damage_from(moment_);
}

void LogReader::read_cut_line(std::string_view line, bool is_new) {
  const size_t strays = strays_.size();
  read_line(line, is_new);
  if (strays_.size() > strays || has(line, call_mark)) return;
  if (const std::optional<FoundHeader> found = last_header(line)) {
    if (begins_call(line.substr(line.rfind(']') + 1))) lose_call(found->header, std::nullopt);
    return;
  }
  // It may end within its header.
  constexpr size_t longest_header = 300;
  line.remove_prefix(line.size() - std::min(line.size(), longest_header));
  const size_t host_end = line.find_last_not_of("0123456789: [") + 1;
  for (const Handle& handle : log_.handles) {
    const size_t at = line.rfind(handle.owner.host + ":");
    if (at != nowhere && !handle.owner.host.empty() && at + handle.owner.host.size() >= host_end)
      return lose_call(std::nullopt, std::nullopt);
  }
}

// The beginning or the end of a call's line, without the mark in its middle.
void LogReader::read_piece_of_call(std::string_view line) {
  if (const size_t info = line.rfind(info_mark); info != nowhere) {
    const std::string_view rest = line.substr(info);
    constexpr size_t longest = 40;
    if (rest.size() > info_mark.size() && rest.size() < longest && begins_call(rest)) {
      const std::optional<FoundHeader> found = last_header(line);
      return lose_call(found ? std::optional(found->header) : std::nullopt, std::nullopt);
    }
  }
  // A fragment of a log may begin anywhere.
  if (moment_ > 1 && has(line, " [nranks=") && has(line, "] stream "))
    lose_call(std::nullopt, leading_number(after(line, " comm "), 16));
}

void LogReader::lose_call(std::optional<Header> nearest, std::optional<uint64_t> address) {
  strays_.push_back({.nearest = std::move(nearest),
                     .address = address,
                     .size = not_known,
                     .call = std::nullopt,
                     .moment = moment_,
                     .place = here()});
}

int LogReader::open_handle(const Header& owner, uint64_t address, bool is_new) {
  // Text with no line break, such as a progress bar, runs into the name of the host.
  auto entry = open_.lower_bound({address, "", 0});
  for (; entry != open_.end() && std::get<0>(entry->first) == address; ++entry) {
    const auto& [same_address, host, pid] = entry->first;
    if (pid == owner.pid && (owner.host.ends_with(host) || host.ends_with(owner.host))) break;
  }
  if (entry != open_.end() && std::get<0>(entry->first) == address) {
    std::string& host = log_.handles[entry->second].owner.host;
    if (owner.host.size() < host.size()) host = owner.host;
    if (!is_new) return entry->second;
    open_.erase(entry);
  }
  log_.handles.push_back({owner, address});
  return open_[{address, owner.host, owner.pid}] = int(log_.handles.size() - 1);
}

void LogReader::read_calls(std::string_view line) {
  for (size_t mark = line.find(call_mark); mark != nowhere; mark = line.find(call_mark)) {
    const std::string_view before = line.substr(0, mark);
    line.remove_prefix(mark + call_mark.size());
    const KindInfo* kind = kind_ending(before);
    const std::string_view fields = line.substr(0, line.find(call_mark));
    if (!kind) {
      if (has(fields, " sendbuff ") && has(fields, " [nranks="))
        lose_call(std::nullopt, leading_number(after(fields, " comm "), 16));
      continue;
    }
    has_calls_ = true;
    const std::optional<FoundHeader> header = last_header(before);
    const std::optional<CallTerms> terms = terms_of_call(*kind, fields);
    const std::optional<uint64_t> op_count = leading_number(fields, 16);
    const int64_t size = number_after(fields, "[nranks=");
    const std::string_view address = after(fields, " comm ");
    Stray stray{.nearest = header ? std::optional(header->header) : std::nullopt,
                .address = has(address, " ") ? leading_number(address, 16) : std::nullopt,
                .size = size,
                .call = std::nullopt,
                .moment = moment_,
                .place = {}};
    if (terms && op_count && *op_count < uint64_t{1} << 40 && stray.address && size > 0 &&
        size <= most_ranks && has(after(fields, "[nranks="), "]")) {
      stray.call = {.moment = moment_,
                    .op_count = int64_t(*op_count),
                    .stream = has(fields, " stream (nil)")
                                  ? 0
                                  : leading_number(after(fields, " stream "), 16),
                    .peer = terms->is_transfer() ? int(number_after(fields, " root ")) : -1,
                    .terms = log_.terms.number(*terms),
                    .file = int(log_.files.size() - 1),
                    .line = line_};
    }
    if (!stray.call || !header || !header->is_alone) {
      stray.place = here();
      strays_.push_back(std::move(stray));
      continue;
    }
    Handle& handle = log_.handles[open_handle(header->header, *stray.address)];
    handle.size = size;
    handle.calls.push_back(*stray.call);
  }
}

void LogReader::read_lifetime(std::string_view line) {
  const size_t end = std::min(line.find(" COMPLETE"), line.find(" START"));
  const size_t start = line.substr(0, end).rfind(" comm 0x");
  if (start == nowhere) return;
  const std::string_view fields = line.substr(start, end - start);
  const std::optional<FoundHeader> found = last_header(line.substr(0, start));
  const std::optional<uint64_t> address = leading_number(after(fields, " comm "), 16);
  if (!found || !address) return;
  const Header& header = found->header;
  if (fields.ends_with("Destroy") || fields.ends_with("Abort")) {
    open_.erase({*address, header.host, header.pid});
    return;
  }
  const int64_t index = number_after(fields, " rank ");
  const int64_t size = number_after_any(fields, {" nranks ", " nRanks "});
  if (!fields.ends_with("Init") || index == not_known || index >= size || size > most_ranks) return;
  const bool completes = line.substr(end).starts_with(" COMPLETE");
  int number = open_handle(header, *address);
  const Handle& known = log_.handles[number];
  if (known.is_ready || (!completes && (known.has_init() || !known.calls.empty())))
    number = open_handle(header, *address, true);
  const std::optional<uint64_t> parent = leading_number(after(fields, " parent "), 16);
  const auto open_parent = open_.find({parent.value_or(0), header.host, header.pid});
  Handle& handle = log_.handles[number];
  handle.index = index;
  handle.size = size;
  handle.is_ready = completes;
  handle.init_file = int(log_.files.size() - 1);
  if (const int64_t device = number_after(fields, " cudaDev "); device != not_known)
    handle.owner.device = device;
  if (has(fields, " commId ")) handle.id = leading_word(after(fields, " commId "));
  if (!parent) return;
  if (open_parent != open_.end() && open_parent->second < number)
    handle.parent = open_parent->second;
  const std::string_view colour = after(fields, " color ");
  handle.split = text("{}/{}", number_after_any(fields, {" splitCount ", " childCount "}),
                      colour.substr(0, colour.find(' ')));
}

// A torn line's call belongs to the handle with its address, if just one has it or has its stream
// too; else to the nearest header. Where it is lost, later calls cannot be counted.
void LogReader::place(const Stray& stray) {
  const auto is_nearest = [&](const Handle& handle) {
    return stray.nearest && handle.owner.pid == stray.nearest->pid &&
           stray.nearest->host.ends_with(handle.owner.host);
  };
  std::vector<Handle*> owners;
  for (Handle& handle : log_.handles) {
    if (stray.address ? handle.address == *stray.address : !stray.nearest || is_nearest(handle))
      owners.push_back(&handle);
  }
  if (stray.call && owners.size() > 1) {
    std::vector<Handle*> likely = owners;
    std::erase_if(likely, [&](const Handle* handle) {
      if (stray.nearest) return !is_nearest(*handle);
      return std::ranges::count(handle->calls, stray.call->stream, &LoggedCall::stream) == 0;
    });
    if (likely.size() == 1) owners = likely;
  }
  if (stray.call && stray.address && stray.nearest && owners.empty())
    owners = {&log_.handles[open_handle(*stray.nearest, *stray.address)]};
  if (stray.call && owners.size() == 1) {
    std::vector<LoggedCall>& calls = owners[0]->calls;
    owners[0]->size = stray.size;
    calls.insert(std::ranges::upper_bound(calls, stray.moment, {}, &LoggedCall::moment),
                 *stray.call);
    return;
  }
  if (!first_lost_) first_lost_ = stray.place;
  for (Handle* handle : owners) handle->damage_from(stray.moment);
}

// A process's files are out of order if its opCount falls from one to the next, or if one has calls
// on a communicator that a later one makes.
const Handle* LogReader::handle_read_out_of_order() const {
  const auto falls = [](const LoggedCall& a, const LoggedCall& b) {
    return a.file != b.file && a.op_count > b.op_count;
  };
  std::map<std::pair<Header, uint64_t>, int> last_file_before_init;
  for (const Handle& handle : log_.handles) {
    if (std::ranges::adjacent_find(handle.calls, falls) != handle.calls.end()) return &handle;
    const std::pair key(handle.owner, handle.address);
    if (!handle.has_init() && !handle.calls.empty())
      last_file_before_init[key] = handle.calls.back().file;
    const auto earlier = last_file_before_init.find(key);
    if (handle.has_init() && earlier != last_file_before_init.end() &&
        earlier->second < handle.init_file)
      return &handle;
  }
  return nullptr;
}

// Any rank may lack any of its calls.
void LogReader::distrust_all(std::string doubt) {
  for (Handle& handle : log_.handles) {
    handle.damage_from(0);
    handle.may_go_on = true;
  }
  log_.doubts.push_back(std::move(doubt));
}

Log LogReader::finish() && {
  for (const Stray& stray : strays_) place(stray);
  if (const Handle* handle = handle_read_out_of_order()) {
    distrust_all(text("the files with the lines of {}:{} are out of order: name the oldest first",
                      handle->owner.host, handle->owner.pid));
  }
  // Such a line comes seconds after those that it stands for, and does not say whose they were.
  if (first_folded_) {
    distrust_all(
        text("repeated lines are folded into one at {}:{} (under Ray, set RAY_DEDUP_LOGS=0)",
             first_folded_->file, first_folded_->line));
  }
  if (first_lost_) {
    log_.doubts.push_back(text("the call at {}:{} is torn, or of no known kind", first_lost_->file,
                               first_lost_->line));
  }
  if (!late_warning_.empty()) log_.doubts.push_back("NCCL warns at " + late_warning_);
  return std::move(log_);
}

}  // namespace shardcheck::traces
