#include "checker/importers/logs/log_reader.hpp"

#include <algorithm>
#include <utility>

#include "checker/importers/logs/call_window.hpp"
#include "core/base/text.hpp"
#include "core/mesh/mesh.hpp"

namespace shardcheck::traces {
namespace {

constexpr std::string_view info_mark = " NCCL INFO ";

// What a line may be, by its marks. The owners before these are the account's readers.
enum LineSort : uint8_t {
  call_line = formats.size(),
  piece_of_call,
  lifetime_line,
  watchdog_line,
  version_line,
  warning_line,
  folded_line,
  gap_line
};

constexpr std::pair<std::string_view, LineSort> line_marks[]{{call_mark, call_line},
                                                             {info_mark, piece_of_call},
                                                             {"] stream ", piece_of_call},
                                                             {" COMPLETE", lifetime_line},
                                                             {"Init START", lifetime_line},
                                                             {"WorkNCCL(", watchdog_line},
                                                             {"ast enqueued", watchdog_line},
                                                             {"NCCL version 2.", version_line},
                                                             {"NCCL WARN ", warning_line},
                                                             {" repeated ", folded_line},
                                                             {"[repeated ", folded_line},
                                                             {"mitted", gap_line},
                                                             {"runcated", gap_line},
                                                             {"uppressed", gap_line},
                                                             {"MITTED", gap_line},
                                                             {"RUNCATED", gap_line},
                                                             {"UPPRESSED", gap_line}};

// Whether a call's line goes on from its header with `words`, and perhaps more.
bool begins_call(std::string_view words) {
  return std::ranges::any_of(kind_table, [&](const KindInfo& info) {
    return std::ranges::any_of(info.nccl_names, [&](std::string_view name) {
      return !name.empty() && text("{}{}{}", info_mark, name, call_mark).starts_with(words);
    });
  });
}

// Someone has left lines out, and says so.
bool is_bare_gap(std::string_view line) {
  constexpr size_t longest = 40;
  if (line.size() > longest) return false;
  const std::string_view bare = trimmed(line);
  if (bare.find_first_not_of(".[]() ") == nowhere) return has(bare, "...");
  return bare == "…" || bare == "[…]" || bare == "<snip>" || bare == "[snip]";
}

bool tells_of_gap(std::string_view line) {
  if (trimmed(line).size() > 100) return false;
  const std::string words = lower_case(line);
  return has_any(words, {" lines", " messages"}) &&
         has_any(words, {"omitted", "truncated", "suppressed"});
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

LogReader::LogReader(size_t most_calls) : most_calls_(most_calls), room_(most_calls) {
  for (const auto& [mark, sort] : line_marks) marks_.add(mark, sort);
}

void LogReader::begin_file(std::string path, std::string_view start) {
  output_.begin_file(path);
  log_.files.push_back(std::move(path));
  splitter_ = {};
  unwrapper_.reset();
  if (const size_t width = wrapped_width(start)) unwrapper_.emplace(width);
  read_block(start);
}

void LogReader::read_block(std::string_view block) {
  splitter_.split(block, [&](const TextLine& row) { read_row(row); });
}

void LogReader::end_file() {
  splitter_.finish([&](const TextLine& row) { read_row(row); });
  if (unwrapper_) unwrapper_->finish([&](const TextLine& line) { read_line(line); });
  output_.end_file(moment_);
}

void LogReader::read_row(const TextLine& row) {
  if (!unwrapper_) return read_line(row);
  unwrapper_->add(row, [&](const TextLine& line) { read_line(line); });
}

void LogReader::read_line(const TextLine& line) {
  if (room_ == 0) make_room();
  line_ = line.number;
  ++moment_;
  const uint64_t owners = marks_.owners_in(line.words);
  output_.read(line, moment_, owners);
  const size_t strays = strays_.size();
  if (owners >> call_line != 0) read_nccl_line(line.words, owners);
  if (is_bare_gap(line.words)) leave_gap();
  if (line.is_cut && strays_.size() == strays && !has(line.words, call_mark))
    read_end_of_cut_line(line.words);
}

void LogReader::read_nccl_line(std::string_view line, uint64_t owners) {
  const auto may_be = [&](LineSort sort) { return (owners >> sort & 1) != 0; };
  if (may_be(call_line)) {
    read_calls(line);
  } else if (may_be(piece_of_call)) {
    read_piece_of_call(line);
  }
  if (may_be(lifetime_line)) read_lifetime(line);
  if (may_be(watchdog_line)) read_watchdog(line);
  if (may_be(folded_line) && is_folded(line)) {
    if (may_be(watchdog_line)) log_.account.has_folded_failures = true;
    if (!first_folded_ && (may_be(call_line) || has(line, "Init COMPLETE"))) first_folded_ = here();
  }
  if (may_be(version_line)) {
    if (const int64_t minor = number_after(line, "NCCL version 2."); minor != not_known)
      log_.nccl_version = std::max(log_.nccl_version, 200 + minor);
  }
  if (may_be(warning_line) && log_.last_call_moment > 0 && late_warning_.empty()) {
    late_warning_ = text("{}:{}: {}", log_.files.back(), line_,
                         trimmed(after(line, "NCCL WARN ").substr(0, 200)));
  }
  if (may_be(gap_line) && tells_of_gap(line)) leave_gap();
}

// A job with very many pairs of peers needs more room, or this would be done at every line.
void LogReader::make_room() {
  for (const Stray& stray : std::exchange(strays_, {})) place(stray);
  room_ = std::max(forget_older_calls(log_, most_calls_ / 2), most_calls_ / 2);
}

void LogReader::leave_gap() {
  for (const auto& [key, handle] : open_) log_.handles[handle].damage_from(moment_);
}

void LogReader::read_end_of_cut_line(std::string_view line) {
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
  if (room_ > 0) --room_;
  strays_.push_back({.nearest = std::move(nearest),
                     .address = address,
                     .size = not_known,
                     .call = std::nullopt,
                     .moment = moment_,
                     .place = here()});
}

int LogReader::open_handle(const Header& owner, uint64_t address, bool is_new) {
  int& last = last_opened_[{address, owner.pid}];
  if (is_new || last == 0 || log_.handles[last - 1].owner.host != owner.host)
    last = 1 + find_or_add_handle(owner, address, is_new);
  return last - 1;
}

int LogReader::find_or_add_handle(const Header& owner, uint64_t address, bool is_new) {
  // Text with no line break, such as a progress bar, runs into the name of the host.
  const auto is_of_process = [&](const auto& entry) {
    return entry != open_.end() && std::get<0>(entry->first) == address &&
           std::get<1>(entry->first) == owner.pid;
  };
  auto entry = open_.lower_bound(std::tuple(address, owner.pid, std::string()));
  for (; is_of_process(entry); ++entry) {
    const std::string& host = std::get<2>(entry->first);
    if (owner.host.ends_with(host) || host.ends_with(owner.host)) break;
  }
  if (is_of_process(entry)) {
    std::string& host = log_.handles[entry->second].owner.host;
    if (owner.host.size() < host.size()) host = owner.host;
    if (!is_new) return entry->second;
    open_.erase(entry);
  }
  log_.handles.push_back({owner, address});
  return open_[{address, owner.pid, owner.host}] = int(log_.handles.size() - 1);
}

LoggedCall LogReader::call_of(const KindInfo& kind, const CallFields& fields) {
  const auto [terms, is_new] =
      terms_of_fields_.try_emplace({fields.count, int64_t(kind.kind), fields.dtype, fields.op,
                                    kind.root == RootMeaning::member ? fields.root : 0});
  if (is_new) terms->second = log_.terms.number(terms_of_call(kind, fields));
  return {.moment = moment_,
          .op_count = fields.op_count,
          .stream = fields.stream,
          .peer = kind.is_transfer ? int(fields.root) : -1,
          .terms = terms->second,
          .file = int(log_.files.size() - 1),
          .line = line_};
}

void LogReader::read_calls(std::string_view line) {
  for (size_t mark = line.find(call_mark); mark != nowhere;) {
    const std::string_view before = line.substr(0, mark);
    line.remove_prefix(mark + call_mark.size());
    mark = line.find(call_mark);
    const KindInfo* kind = kind_ending(before);
    const std::string_view fields = line.substr(0, mark);
    if (!kind) {
      if (has(fields, " sendbuff ") && has(fields, " [nranks="))
        lose_call(std::nullopt, leading_number(after(fields, " comm "), 16));
      continue;
    }
    log_.last_call_moment = moment_;
    if (room_ > 0) --room_;
    const std::optional<FoundHeader> header = last_header(before);
    const CallFields call = fields_of_call(fields);
    if (!call.is_whole || !header || !header->is_alone) {
      strays_.push_back({.nearest = header ? std::optional(header->header) : std::nullopt,
                         .address = call.address,
                         .size = call.size,
                         .call = call.is_whole ? std::optional(call_of(*kind, call)) : std::nullopt,
                         .moment = moment_,
                         .place = here()});
      continue;
    }
    Handle& handle = log_.handles[open_handle(header->header, *call.address)];
    handle.size = call.size;
    handle.calls.push_back(call_of(*kind, call));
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
    open_.erase({*address, header.pid, header.host});
    last_opened_.erase({*address, header.pid});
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
  const auto open_parent = open_.find(std::tuple(parent.value_or(0), header.pid, header.host));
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
  add_ras_incidents(log_.account);
  return std::move(log_);
}

}  // namespace shardcheck::traces
