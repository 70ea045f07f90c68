#include <algorithm>
#include <charconv>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "core/base/error.hpp"
#include "core/base/files.hpp"
#include "core/base/platform/host_memory.hpp"
#include "core/comm/record/code_lines.hpp"
#include "core/comm/record/field.hpp"
#include "core/comm/record/record.hpp"
#include "core/tensor/tensor_file.hpp"

namespace shardcheck {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr int64_t most_steps = 1 << 20;
constexpr int64_t most_elements = int64_t{1} << 56;

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

Mesh read_mesh(const Field& header) {
  const int64_t world = header["world"].integer(1, most_ranks);
  if (!header["mesh"]) return {{"world"}, {int(world)}};
  std::vector<std::string> names;
  std::vector<int> sizes;
  int64_t product = 1;
  for (const Field& axis : header["mesh"].items()) {
    const std::vector<Field> pair = axis.items();
    if (pair.size() != 2 || std::ranges::count(names, pair[0].word()) > 0)
      throw InputError("`mesh` must be a list of [name, size], with no name twice");
    names.push_back(pair[0].word());
    sizes.push_back(int(pair[1].integer(1, most_ranks)));
    product = std::min(product * sizes.back(), int64_t{2} * most_ranks);
  }
  if (product != world)
    throw InputError(text("the sizes in `mesh` do not multiply to `world`, which is {}", world));
  return {names, sizes};
}

void place_on_axis(const std::string& written, int axis, Placement& placement) {
  const InputError wrong(
      text("`{}` is no placement of a tensor with {}", written.substr(0, 40),
           counted(int64_t(placement.cuts.size()), "dim")),
      "write replicate, shard(DIM), partial(OP), strided(DIM, BLOCKS) or zigzag(DIM)");
  if (written == "replicate") return;
  if (written == "partial") return placement.make_partial(axis, Reduction::sum);
  const size_t open = written.find('(');
  if (open == std::string::npos || written.back() != ')') throw InputError(wrong);
  const std::string kind = written.substr(0, open);
  const std::string inside = written.substr(open + 1, written.size() - open - 2);
  if (const auto op = parse_reduction(inside); op && kind == "partial")
    return placement.make_partial(axis, *op);
  std::vector<int> numbers;
  for (const std::string& part : split(inside, ',')) {
    const std::string_view digits = trimmed(part);
    const auto parsed =
        std::from_chars(digits.data(), digits.data() + digits.size(), numbers.emplace_back());
    if (parsed.ec != std::errc() || parsed.ptr != digits.data() + digits.size())
      throw InputError(wrong);
  }
  const auto ndim = int(placement.cuts.size());
  if (!is_one_of(kind, {"shard", "zigzag", "strided"}) ||
      numbers.size() != (kind == "strided" ? 2 : 1) || numbers[0] < -ndim || numbers[0] >= ndim)
    throw InputError(wrong);
  const int blocks = kind == "strided" ? numbers[1] : kind == "zigzag" ? 2 : 1;
  if (blocks < 1 || blocks > 65'536) throw InputError(wrong);
  placement.cuts[(numbers[0] + ndim) % ndim].push_back({axis, blocks, kind == "zigzag"});
}

Placement read_placement(const Field& line, int ndim, const Mesh& mesh, Axes& unknown) {
  Placement placement = Placement::replicated(ndim);
  if (line["divisor"]) placement.divisor = line["divisor"].integer(1, most_elements);
  if (!line["placement"]) return placement;
  const Json& by_axis = line["placement"].as(&Json::is_object, "a map from axes to placements");
  for (auto entry = by_axis.begin(); entry != by_axis.end(); ++entry) mesh.axis_named(entry.key());
  Axes order;
  if (line["cut_order"]) {
    for (const Field& name : line["cut_order"].items())
      order.push_back(mesh.axis_named(name.word()));
  }
  for (int axis = 0; axis < mesh.axis_count(); ++axis) order.push_back(axis);
  for (const int axis : order) {
    const Field entry = line["placement"][mesh.name(axis).c_str()];
    if (entry && entry.word() == "unknown") {
      if (mesh.size(axis) > 1) insert_sorted(unknown, axis);
    } else if (entry && placement.is_replicated_on(axis)) {
      place_on_axis(entry.word(), axis, placement);
    }
    if (mesh.size(axis) == 1) placement.replicate(axis);
  }
  return placement;
}

Connects read_connects(const Field& field) {
  if (!field) return Connects::unknown;
  if (field.word() == "on_first_use") return Connects::on_first_use;
  if (field.word() == "eagerly") return Connects::eagerly;
  throw InputError("`connects` must be on_first_use or eagerly");
}

GroupCreation::Awaits read_awaits(const Field& field) {
  if (!field) return GroupCreation::Awaits::nobody;
  if (field.word() == "members") return GroupCreation::Awaits::members;
  if (field.word() == "all") return GroupCreation::Awaits::all;
  throw InputError("`awaits` must be members or all");
}

std::vector<CoalescedTensor> read_coalesced(const Field& list) {
  std::vector<CoalescedTensor> tensors;
  for (const Field& tensor : list.items())
    tensors.push_back(
        {type_named(tensor["dtype"].word()), tensor["count"].integer(0, most_elements)});
  return tensors;
}

// Whether a file is missing, or ends before its header says that it does.
bool is_cut_short(const std::string& safetensors) {
  std::error_code failure;
  const uint64_t size = fs::file_size(safetensors, failure);
  std::ifstream file(safetensors, std::ios::binary);
  uint64_t length = 0;
  if (failure || !file.read(reinterpret_cast<char*>(&length), sizeof length)) return true;
  if (length > size - sizeof length) return file.peek() == '{' || file.eof();
  std::string header(length, ' ');
  file.read(header.data(), std::streamsize(length));
  for (const Json& entry : Json::parse(header, nullptr, false)) {
    const auto span = entry.find("data_offsets");
    if (span != entry.end() && span->is_array() && !span->empty() &&
        span->back().is_number_unsigned() &&
        span->back().get<uint64_t>() > size - sizeof length - length)
      return true;
  }
  return false;
}

using KnownGroups = std::map<std::vector<int>, SharedRanks>;

class RankReader {
 public:
  RankReader(const std::string& folder, int rank, Record& record, KnownGroups& known_groups)
      : folder_(folder), rank_(rank), record_(record), known_groups_(known_groups) {}

  /// Adds the rank to the record, unless its file is cut short within the header.
  void read() {
    const std::string path = rank_file(folder_, rank_, ".jsonl");
    const auto file = std::make_shared<const SourceFile>(
        SourceFile{path, read_file(path, size_t(available_host_memory() / 8))});
    const std::string_view all = file->text;
    const auto line_at = [&](size_t start) {
      return all.substr(start, all.find('\n', start) - start);
    };
    // Only a whole record has its pieces, so its end must be known before they are asked for.
    std::vector<std::pair<Json, Location>> tensor_lines;
    for (size_t start = 0; start < all.size(); start += line_at(start).size() + 1) {
      const std::string_view line = line_at(start);
      if (trimmed(line).empty()) continue;
      const Location location{file, start, line.size()};
      Json parsed = Json::parse(line, nullptr, false);
      const bool is_torn = start + line.size() == all.size() && !own_.end.finished();
      if (parsed.is_discarded() && is_torn) break;
      if (!parsed.is_object()) throw InputError(location, "this line is no JSON object");
      at_location(location, [&] {
        const Field fields{&parsed, ""};
        if (!has_header_) return read_header(fields);
        if (own_.end.how != RankEnd::How::unknown)
          throw InputError("there is a line after the `end`");
        if (fields["event"].word() != "tensor") return read_event(fields);
        parsed["step"] = std::max(own_.steps - 1, 0);
        tensor_lines.emplace_back(std::move(parsed), location);
      });
    }
    if (!has_header_) return;
    if (batch_start_) set_aside_unended_batch(*batch_start_);
    if (own_.steps == 0) {
      own_.steps = 1;
      for (RecordedCall& call : own_.calls) call.step = 0;
      for (GroupCreation& creation : own_.creations) creation.call.step = 0;
      for (Branch& branch : own_.branches) branch.step = 0;
    }
    if (own_.end.finished() && !tensor_lines.empty()) read_pieces(tensor_lines);
    record_.ranks[rank_] = std::move(own_);
  }

 private:
  int world() const { return record_.mesh.rank_count(); }

  int step() const { return own_.steps == 0 ? set_up_step : own_.steps - 1; }

  // More calls may belong to the batch, so the rank is not known to wait in these. But gloo starts
  // each at once, and may have crashed on one that does not match.
  void set_aside_unended_batch(size_t start) {
    own_.unended_batch.assign(own_.calls.begin() + ptrdiff_t(start), own_.calls.end());
    own_.calls.resize(start);
  }

  void read_header(const Field& line) {
    has_header_ = true;
    own_.begins_late = line["begins_late"].flag_or(false);
    if (line["format"].word_or("") != record_format)
      throw InputError(text("the first line must have \"format\": \"{}\"", record_format));
    if (const int64_t version = line["version"].integer(0, INT32_MAX); version != record_version) {
      throw InputError(text("this record is of version {}, and only version {} can be read",
                            version, record_version));
    }
    Record header{.mesh = read_mesh(line),
                  .partial = line["partial"].flag_or(false),
                  .has_calls = line["calls"].flag_or(true)};
    if (line["rank"].integer(0, header.mesh.rank_count() - 1) != rank_)
      throw InputError(text("`rank` must be {}, as the file's name says", rank_));
    if (record_.ranks.empty()) {
      record_ = std::move(header);
    } else if (header.mesh != record_.mesh || header.partial != record_.partial ||
               header.has_calls != record_.has_calls) {
      throw InputError(text("this header disagrees with rank {}'s", record_.ranks.begin()->first),
                       "the folder may hold files of two jobs");
    }
  }

  void read_event(const Field& line) {
    const std::string event = line["event"].word();
    if (event == "call") return read_call(line);
    if (batch_start_ && is_one_of(event, {"step", "wait", "end", "begin_batch", "new_group"}))
      throw InputError(text("`{}` cannot stand inside a batch", event));
    if (event == "step") {
      if (line["step"].integer(0, most_steps) != own_.steps)
        throw InputError(text("steps count up from 0, so this must be step {}", own_.steps));
      ++own_.steps;
    } else if (event == "group") {
      const std::string name = line["name"].word();
      named_groups_[name] = read_ranks(line["ranks"]);
      axis_of_group_[name] = line["axis"].word_or(name.c_str());
      connects_of_group_[name] = read_connects(line["connects"]);
    } else if (event == "new_group") {
      read_creation(line);
    } else if (event == "branch") {
      Branch& branch = own_.branches.emplace_back(read_branch(line));
      branch.step = step();
      branch.calls_before = own_.calls.size();
    } else if (event == "begin_batch") {
      batch_start_ = own_.calls.size();
    } else if (event == "end_batch") {
      if (!batch_start_) throw InputError("no batch has begun");
      for (size_t i = *batch_start_; i + 1 < own_.calls.size(); ++i)
        own_.calls[i].batched_with_next = true;
      batch_start_.reset();
    } else if (event == "wait") {
      const auto found = call_of_id_.find(line["id"].integer(INT64_MIN, INT64_MAX));
      if (found == call_of_id_.end()) throw InputError("no earlier call has this `id`");
      RecordedCall& call = own_.calls[found->second];
      if (call.calls_before_wait && !call.is_wait_implied) return;
      call.calls_before_wait = int(own_.calls.size() - found->second - 1);
      call.is_wait_implied = line["implied"].flag_or(false);
    } else if (event == "end" || event == "stop") {
      own_.end = read_rank_end(line);
    } else if (!own_.timeline.read(line, std::max(own_.steps - 1, 0))) {
      throw InputError(
          text("there is no event `{}`", event.substr(0, 40)),
          "events are step, group, new_group, call, begin_batch, end_batch, wait, branch, tensor, "
          "end, stop, access, record_event, wait_event, free and reuse");
    }
  }

  SharedRanks read_ranks(const Field& list) {
    const Shape numbers = list.integers(world() - 1);
    const std::vector<int> ranks(numbers.begin(), numbers.end());
    SharedRanks& known = known_groups_[ranks];
    if (known) return known;
    if (std::set(ranks.begin(), ranks.end()).size() != ranks.size())
      throw InputError("a rank is in the group twice");
    return known = std::make_shared<const std::vector<int>>(ranks);
  }

  SharedRanks read_group(const Field& group, std::string& name) {
    if (!group) {
      SharedRanks& everyone = known_groups_[{-1}];
      if (everyone) return everyone;
      std::vector<int> ranks(world());
      std::iota(ranks.begin(), ranks.end(), 0);
      return everyone = std::make_shared<const std::vector<int>>(std::move(ranks));
    }
    if (!group.value->is_string()) return read_ranks(group);
    name = group.word();
    const auto found = named_groups_.find(name);
    if (found == named_groups_.end())
      throw InputError(text("no earlier line names the group `{}`", name));
    return found->second;
  }

  void read_call(const Field& line) {
    const std::optional<Collective> kind = parse_recorded_kind(line["op"].word());
    if (!kind) throw InputError(text("there is no op `{}`", line["op"].word().substr(0, 40)));
    const KindInfo& info = kind_info(*kind);
    RecordedCall call{.terms = {.kind = *kind, .count = 0}};
    call.group = read_group(line["group"], call.communicator);
    if (!call.communicator.empty()) {
      call.axis = axis_of_group_.at(call.communicator);
      call.connects = connects_of_group_.at(call.communicator);
    }
    if (!contains(*call.group, rank_))
      throw InputError(text("rank {} is not in the group of its own call", rank_));
    if (info.has_data) {
      call.terms.dtype = type_named(line["dtype"].word());
      call.terms.count = line["count"].integer(0, most_elements);
    }
    if (info.reduces) call.terms.op = reduction_named(line["reduce"].word_or("sum"));
    const auto member = [&](const char* key) {
      const auto rank = int(line[key].integer(0, world() - 1));
      if (contains(*call.group, rank)) return rank;
      throw InputError(text("rank {} is not in the call's group", rank),
                       "`root` and `peer` are global ranks");
    };
    if (info.root == RootMeaning::member) call.terms.root = member("root");
    if (info.is_transfer) call.peer = member("peer");
    const auto counts = [&](const char* key) {
      Shape all = line[key] ? line[key].integers(most_elements) : Shape{};
      if (!all.empty() && all.size() != call.group->size())
        throw InputError(text("`{}` needs a count for each member of the group", key));
      return all;
    };
    call.terms.sent = counts("send_counts");
    call.terms.received = counts("recv_counts");
    call.terms.drop_equal_parts();
    call.blocking = !line["id"];
    if (!call.blocking) call_of_id_[line["id"].integer(INT64_MIN, INT64_MAX)] = own_.calls.size();
    call.is_in_batch = batch_start_.has_value();
    if (line["coalesced"]) call.coalesced = read_coalesced(line["coalesced"]);
    read_origin(line, call);
    call.serves = line["for"].word_or("");
    call.phase = line["phase"].word_or("");
    own_.calls.push_back(std::move(call));
  }

  void read_creation(const Field& line) {
    RecordedCall call{.terms = {}, .group = read_ranks(line["ranks"])};
    std::vector<int> ascending = *call.group;
    std::ranges::sort(ascending);
    // The words cut a long list short, so the ranks are compared as the call's parts too.
    call.terms = {.kind = OtherName{"new_group of " +
                                    (ascending.empty() ? "no rank" : rank_ranges(ascending))},
                  .sent = Shape(call.group->begin(), call.group->end())};
    read_origin(line, call);
    own_.creations.push_back({std::move(call), read_awaits(line["awaits"]), own_.calls.size()});
  }

  void read_origin(const Field& line, RecordedCall& call) {
    call.step = step();
    call.source = read_source(line);
    if (!line["callers"]) return;
    const auto [entry, is_new] = known_callers_.try_emplace(read_callers(line));
    if (is_new) entry->second = std::make_shared<const std::vector<SourceLine>>(entry->first);
    call.callers = entry->second;
  }

  RecordedPiece read_piece(const Field& line, const TensorFile& file) const {
    const auto found = file.tensors.find(line["key"].word());
    if (found == file.tensors.end())
      throw InputError(text("rank-{}.safetensors has no key `{}`", rank_, line["key"].word()));
    RecordedPiece piece{.id = parse_tensor_id(line["name"].word()),
                        .values = found->second,
                        .step = int(line["step"].integer(0, most_steps)),
                        .updated = line["updated"].flag_or(false)};
    if (line["microbatch"]) piece.id.microbatch = int(line["microbatch"].integer(0, INT32_MAX - 1));
    piece.id.variant = line["variant"].word_or("");
    if (line["shape"]) check_shape(piece.whole.emplace(line["shape"].integers(most_elements)));
    piece.placement =
        read_placement(line, piece.whole ? int(piece.whole->size()) : piece.values.ndim(),
                       record_.mesh, piece.unknown_axes);
    piece.is_optional = line["optional"].flag_or(false);
    piece.is_final = line["final"].flag_or(false);
    const auto floating_type = [&](const char* key) -> std::optional<DType> {
      if (!line[key]) return std::nullopt;
      const std::optional<DType> type = parse_dtype(line[key].word());
      if (!type || !is_floating(*type))
        throw InputError(text("`{}` must be a floating type, such as float32", key));
      return type;
    };
    piece.precision = floating_type("precision").value_or(DType::float64);
    piece.own_precision = floating_type("own_precision");
    if (line["order"]) piece.order = line["order"].integer(INT64_MIN, INT64_MAX);
    if (line["rounding"])
      piece.rounding = line["rounding"].as(&Json::is_number, "a number").get<double>();
    piece.source = read_source(line);
    return piece;
  }

  void read_pieces(const std::vector<std::pair<Json, Location>>& lines) {
    const std::string path = rank_file(folder_, rank_, ".safetensors");
    if (is_cut_short(path)) {
      own_.end = {};
      return;
    }
    const TensorFile file = read_tensor_file(path);
    std::set<std::tuple<int, bool, TensorId>> seen;
    for (const std::pair<Json, Location>& line : lines) {
      RecordedPiece piece = at_location(line.second, [&] {
        return read_piece({&line.first, ""}, file);
      });
      if (!seen.emplace(piece.step, piece.updated, piece.id).second) {
        throw InputError(line.second, text("`{}` is recorded twice in this step", piece.id),
                         "tell them apart by `microbatch` or `variant`");
      }
      own_.pieces.push_back(std::move(piece));
    }
  }

  const std::string& folder_;
  int rank_;
  Record& record_;
  KnownGroups& known_groups_;
  RankRecord own_;
  bool has_header_ = false;
  std::optional<size_t> batch_start_;
  std::map<std::string, SharedRanks> named_groups_;
  std::map<std::string, std::string> axis_of_group_;
  std::map<std::string, Connects> connects_of_group_;
  std::map<std::vector<SourceLine>, std::shared_ptr<const std::vector<SourceLine>>> known_callers_;
  std::map<int64_t, size_t> call_of_id_;
};

}  // namespace

Record read_record(const std::string& folder) {
  const std::vector<int> ranks = ranks_with_files(folder, ".jsonl");
  if (ranks.empty() && ranks_with_files(folder, ".safetensors").empty())
    throw InputError(text("{} is no record: it has no file such as rank-0.jsonl", folder));
  Record record;
  KnownGroups known_groups;
  for (const int rank : ranks) RankReader(folder, rank, record, known_groups).read();
  if (record.ranks.empty())
    throw Unavailable(text("the record {} is cut short: no rank has a header", folder));
  // A file with no header is cut short, even where other ranks are left out on purpose.
  for (const int rank : ranks) {
    if (rank < record.mesh.rank_count()) record.ranks.try_emplace(rank);
  }
  return record;
}

}  // namespace shardcheck
