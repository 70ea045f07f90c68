#include <cmath>
#include <nlohmann/json.hpp>

#include "core/base/files.hpp"
#include "core/base/outputs.hpp"
#include "core/base/text.hpp"
#include "core/comm/record/record.hpp"
#include "core/tensor/tensor_file.hpp"

namespace shardcheck {
namespace {

using Json = nlohmann::json;

Json event(const char* kind) {
  Json line;
  line["event"] = kind;
  return line;
}

void add_word(Json& line, const char* key, const std::string& word) {
  if (!word.empty()) line[key] = word;
}

void add_source(Json& line, const SourceLine& source) {
  add_word(line, "file", source.file);
  if (source.line > 0) line["line"] = source.line;
}

class RankWriter {
 public:
  RankWriter(const Record& record, int rank) : record_(record), rank_(rank) {}

  void write(const std::string& folder) {
    const RankRecord& own = record_.ranks.at(rank_);
    add_header();
    size_t call = 0;
    size_t piece = 0;
    for (int step = set_up_step; step < own.steps; ++step) {
      if (step != set_up_step) add_numbered("step", "step", step);
      for (; call < own.calls.size() && own.calls[call].step == step; ++call)
        add_call(own.calls[call], call);
      for (; piece < own.pieces.size() && own.pieces[piece].step == step; ++piece)
        add_piece(own.pieces[piece]);
    }
    if (own.end.finished()) add(event("end"));
    if (!tensors_.tensors.empty())
      write_safetensors(rank_file(folder, rank_, ".safetensors"), tensors_);
    write_file(rank_file(folder, rank_, ".jsonl"), lines_);
  }

 private:
  void add(const Json& line) {
    lines_ += line.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
  }

  void add_numbered(const char* kind, const char* key, int64_t number) {
    Json line = event(kind);
    line[key] = number;
    add(line);
  }

  void add_header() {
    const Mesh& mesh = record_.mesh;
    Json header;
    header["format"] = record_format;
    header["version"] = record_version;
    header["rank"] = rank_;
    header["world"] = mesh.rank_count();
    Json& axes = header["mesh"] = Json::array();
    for (int axis = 0; axis < mesh.axis_count(); ++axis)
      axes.push_back(Json::array({mesh.name(axis), mesh.size(axis)}));
    if (record_.partial) header["partial"] = true;
    if (!record_.has_calls) header["calls"] = false;
    add(header);
  }

  void add_call(const RecordedCall& call, size_t index) {
    if (!call.communicator.empty() && named_groups_[call.communicator] != *call.group) {
      Json naming = event("group");
      naming["name"] = call.communicator;
      naming["ranks"] = named_groups_[call.communicator] = *call.group;
      add(naming);
    }
    if (call.batched_with_next && !in_batch_) add(event("begin_batch"));
    Json line = event("call");
    const CallTerms& terms = call.terms;
    line["op"] = terms.info().name;
    line["group"] = call.communicator.empty() ? Json(*call.group) : Json(call.communicator);
    if (terms.dtype) line["dtype"] = to_string(*terms.dtype);
    if (terms.count) line["count"] = *terms.count;
    if (terms.op) line["reduce"] = to_string(*terms.op);
    if (terms.root) line["root"] = *terms.root;
    if (call.is_transfer()) line["peer"] = call.peer;
    if (!terms.sent.empty()) line["send_counts"] = terms.sent;
    if (!terms.received.empty()) line["recv_counts"] = terms.received;
    if (!call.blocking) line["id"] = index;
    add_source(line, call.source);
    add_word(line, "for", call.serves);
    add_word(line, "phase", call.phase);
    add(line);
    if (!call.batched_with_next && in_batch_) add(event("end_batch"));
    in_batch_ = call.batched_with_next;
    if (call.calls_before_wait) waits_after_[index + *call.calls_before_wait].push_back(index);
    for (const size_t id : waits_after_[index]) add_numbered("wait", "id", int64_t(id));
    waits_after_.erase(index);
  }

  void add_piece(const RecordedPiece& piece) {
    const Mesh& mesh = record_.mesh;
    std::string key = text("{}/{}", piece.step + (piece.updated ? 1 : 0), with_variant(piece.id));
    if (piece.id.microbatch) key += text(" of microbatch {}", *piece.id.microbatch);
    while (!tensors_.tensors.emplace(key, piece.values).second) key += "'";
    Json line = event("tensor");
    line["name"] = to_string(piece.id);
    line["key"] = key;
    if (piece.whole) line["shape"] = *piece.whole;
    for (const int axis : mesh.long_axes()) {
      if (!piece.placement.is_replicated_on(axis))
        line["placement"][mesh.name(axis)] = describe_axis(piece.placement, axis);
    }
    if (const Axes cut = piece.placement.cut_axes(); cut.size() > 1) {
      for (const int axis : cut) line["cut_order"].push_back(mesh.name(axis));
    }
    if (piece.placement.divisor != 1) line["divisor"] = piece.placement.divisor;
    if (piece.updated) line["updated"] = true;
    if (piece.id.microbatch) line["microbatch"] = *piece.id.microbatch;
    add_word(line, "variant", piece.id.variant);
    if (piece.order) line["order"] = *piece.order;
    if (piece.rounding > 0 && std::isfinite(piece.rounding)) line["rounding"] = piece.rounding;
    add_source(line, piece.source);
    add(line);
  }

  const Record& record_;
  int rank_;
  std::string lines_;
  TensorFile tensors_{.tensors = {}, .metadata = {{"format", record_format}}};
  bool in_batch_ = false;
  std::map<std::string, std::vector<int>> named_groups_;
  std::map<size_t, std::vector<size_t>> waits_after_;
};

}  // namespace

void write_record(const std::string& folder, const Record& record) {
  const auto lock = clear_record(folder);
  for (const int rank : record.ranks_held()) {
    for (const char* ending : {".jsonl", ".safetensors"})
      require_unclaimed(rank_file(folder, rank, ending));
  }
  for (const auto& [rank, own] : record.ranks) RankWriter(record, rank).write(folder);
}

}  // namespace shardcheck
