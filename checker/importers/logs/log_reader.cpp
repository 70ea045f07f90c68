#include <algorithm>
#include <array>

#include "checker/importers/logs/fields.hpp"
#include "checker/importers/logs/log.hpp"
#include "core/base/text.hpp"
#include "core/mesh/mesh.hpp"

namespace shardcheck::traces {
namespace {

constexpr std::string_view call_mark = ": opCount ";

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
  // A greater op is a process's own handle on one that it made.
  if (info.reduces && size_t(op) < ops.size()) terms.op = reduction_named(ops[op]);
  if (info.root == RootMeaning::member) terms.root = int(root);
  return terms;
}

}  // namespace

void LogReader::begin_file(std::string path) {
  log_.files.push_back(std::move(path));
  line_ = 0;
}

void LogReader::read_line(std::string_view line) {
  ++line_;
  ++moment_;
  std::string plain;
  if (has(line, "\x1b[")) line = plain = without_colour_codes(line);
  if (const int64_t rank = has(line, "[rank") ? last_rank_prefix(line) : not_known;
      rank != not_known) {
    insert_sorted(log_.ranks_heard, int(rank));
  }
  if (has(line, "ChildFailedError")) log_.has_launchers_end = true;
  if (has(line, call_mark)) read_calls(line);
  if (has(line, " COMPLETE") || has(line, "Init START")) read_lifetime(line);
  if (has(line, "WorkNCCL(") || has(line, "ast enqueued")) read_watchdog(line);
  if (has_calls_ && log_.late_warning.empty() && has(line, "NCCL WARN ")) {
    log_.late_warning = text("{}:{}: {}", log_.files.back(), line_,
                             trimmed(after(line, "NCCL WARN ").substr(0, 200)));
  }
  // Someone has left lines out.
  if (const std::string_view bare = trimmed(line);
      bare.size() >= 3 && bare.find_first_not_of(".[]() ") == nowhere && has(bare, "...")) {
    for (const auto& [key, handle] : open_) {
      std::optional<int64_t>& from = log_.handles[handle].damaged_from;
      from = from.value_or(moment_);
    }
  }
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
    if (!kind) continue;
    has_calls_ = true;
    const std::string_view fields = line.substr(0, line.find(call_mark));
    const std::optional<FoundHeader> header = last_header(before);
    const std::optional<CallTerms> terms = terms_of_call(*kind, fields);
    const std::optional<uint64_t> op_count = leading_number(fields, 16);
    const int64_t size = number_after(fields, "[nranks=");
    const std::string_view address = after(fields, " comm ");
    Stray stray{.nearest = header ? std::optional(header->header) : std::nullopt,
                .address = has(address, " ") ? leading_number(address, 16) : std::nullopt,
                .size = size,
                .call = std::nullopt,
                .moment = moment_};
    if (terms && op_count && *op_count < uint64_t{1} << 40 && stray.address && size > 0 &&
        size <= most_ranks && has(after(fields, "[nranks="), "]")) {
      stray.call = {.moment = moment_,
                    .op_count = int64_t(*op_count),
                    .stream = leading_number(after(fields, " stream "), 16).value_or(0),
                    .peer = terms->is_transfer() ? int(number_after(fields, " root ")) : -1,
                    .terms = log_.terms.number(*terms),
                    .file = int(log_.files.size() - 1),
                    .line = line_};
    }
    if (!stray.call || !header || !header->is_alone) {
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
  ++log_.torn_calls;
  for (Handle* handle : owners)
    handle->damaged_from = std::min(handle->damaged_from.value_or(stray.moment), stray.moment);
}

Log LogReader::finish() && {
  for (const Stray& stray : strays_) place(stray);
  return std::move(log_);
}

}  // namespace shardcheck::traces
