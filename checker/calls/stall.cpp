#include "checker/calls/stall.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "checker/result/evidence.hpp"
#include "compiler/compile.hpp"
#include "core/base/text.hpp"

namespace shardcheck {
namespace {

constexpr size_t most_lines = 6;
constexpr const char* keep_in_backward =
    "Keep the call in the backward pass of every rank: on each, its input must depend on a param, "
    "and its result must reach the block's value.";

class StallReader {
 public:
  StallReader(const MeshProgram& programs, const Stall& stall)
      : programs_(programs), stall_(stall) {}

  Finding mismatch(const Meeting& meeting) const {
    const Disagreement pair = find_disagreement(meeting).value();
    std::vector<Alike> kinds = alike(meeting, &StallReader::terms);
    std::ranges::stable_sort(kinds, {}, [](const Alike& kind) { return kind.ranks.size(); });
    const bool has_majority =
        kinds.size() > 1 && kinds.back().ranks.size() > kinds[kinds.size() - 2].ranks.size();
    // An inserted call is right by construction, so a written one is the place to look.
    const auto written = std::ranges::find_if(
        kinds, [&](const Alike& kind) { return instruction(*kind.example).call()->written; });
    const Posting& blamed = *(written == kinds.end() ? kinds[0] : *written).example;
    Finding finding = about(blamed, FindingKind::mismatch);
    for (size_t i = 0; i + (has_majority ? 1 : 0) < kinds.size(); ++i) {
      finding.ranks.insert(finding.ranks.end(), kinds[i].ranks.begin(), kinds[i].ranks.end());
    }
    std::ranges::sort(finding.ranks);
    const auto [term, fix] =
        difference(*meeting[pair.first].signature, *meeting[pair.second].signature, pair.in_parts);
    finding.headline = text("matching calls over {} disagree in {}", finding.axis, term);
    if (pair.in_parts) {
      finding.headline +=
          text("\nWhat rank {0} sends to rank {1} is not what rank {1} expects from rank {0}.",
               meeting[pair.first].rank, meeting[pair.second].rank);
    }
    finding.headline += lines(alike(meeting, &StallReader::pending), "call");
    const bool is_skipped =
        term == std::string_view("kind") && origin(blamed).phase == Phase::backward;
    finding.fix = is_skipped ? keep_in_backward : fix;
    return finding;
  }

  Finding hang() const {
    const std::vector<Posting> waiting = stall_.matcher.waiting();
    std::vector<const Posting*> first_of(programs_.mesh.rank_count());
    std::set<std::pair<int, int>> arrived;
    for (const Posting& posting : waiting) {
      if (!first_of[posting.rank]) first_of[posting.rank] = &posting;
      arrived.emplace(posting.group, posting.rank);
    }
    const auto absent_from = [&](const Posting& posting) {
      if (posting.group < 0) return std::vector{posting.peer};
      std::vector<int> members = stall_.matcher.members(posting.group);
      std::erase_if(members, [&](int rank) { return arrived.contains({posting.group, rank}); });
      return members;
    };
    // A rank that has finished is a cause in itself. If there is none, the waits form a cycle.
    std::set<int> gone;
    std::set<int> groups_seen;
    const Posting* deserted = nullptr;
    for (const Posting& posting : waiting) {
      if (posting.group >= 0 && !groups_seen.insert(posting.group).second) continue;
      for (const int rank : absent_from(posting)) {
        if (first_of[rank]) continue;
        gone.insert(rank);
        if (!deserted) deserted = &posting;
      }
    }
    Finding finding = deserted ? desertion(*deserted, {gone.begin(), gone.end()})
                               : cycle(first_of, waiting[0], absent_from);
    finding.headline += lines(alike(waiting, &StallReader::pending), "wait");
    return finding;
  }

 private:
  struct Alike {
    std::string words;
    const Posting* example;
    std::vector<int> ranks;
  };

  const Instruction& instruction(const Posting& posting) const {
    return programs_.program(posting.rank).issued(posting.position);
  }
  const Origin& origin(const Posting& posting) const {
    return programs_.origins[instruction(posting).origin];
  }
  std::string axis(const Posting& posting) const {
    return programs_.mesh.label(instruction(posting).call()->axes);
  }

  std::string terms(const Posting& posting) const { return to_string(*posting.signature); }

  std::string pending(const Posting& posting) const {
    const Origin& from = origin(posting);
    return text("{}, over {}, for {}{}{} ({})", *posting.signature, axis(posting), from.serves,
                from.phase == Phase::backward ? " in the backward pass" : "",
                instruction(posting).call()->written ? "" : ", inserted", from.location);
  }

  std::vector<Alike> alike(std::span<const Posting> postings,
                           std::string (StallReader::*describe)(const Posting&) const) const {
    std::vector<Alike> kinds;
    std::map<std::string, size_t> by_words;
    // Words are slow to make.
    std::map<std::tuple<int, int64_t, DType, int, Reduction, Axes>, size_t> by_call;
    for (const Posting& posting : postings) {
      const Signature& call = *posting.signature;
      const auto [entry, is_new] =
          by_call.try_emplace({instruction(posting).origin * 16 + int(call.kind), call.count,
                               call.dtype, call.root, call.op, instruction(posting).call()->axes});
      if (is_new) {
        std::string words = (this->*describe)(posting);
        entry->second = by_words.try_emplace(words, kinds.size()).first->second;
        if (entry->second == kinds.size()) kinds.push_back({std::move(words), &posting, {}});
      }
      insert_sorted(kinds[entry->second].ranks, posting.rank);
    }
    return kinds;
  }

  static std::string lines(const std::vector<Alike>& kinds, std::string_view verb) {
    std::string all;
    for (size_t i = 0; i < std::min(kinds.size(), most_lines); ++i) {
      all +=
          text("\n  {} {}{}{} {}", rank_ranges(kinds[i].ranks), verb,
               kinds[i].ranks.size() == 1 ? "s" : "", verb == "wait" ? " in" : "", kinds[i].words);
    }
    return kinds.size() > most_lines
               ? all + text("\n  and {} more", counted(int64_t(kinds.size() - most_lines), "call"))
               : all;
  }

  Finding about(const Posting& posting, FindingKind kind) const {
    const Origin& from = origin(posting);
    return {kind, "", from.location, from.tensor(), 0, axis(posting)};
  }

  static std::pair<const char*, const char*> difference(const Signature& a, const Signature& b,
                                                        bool in_parts) {
    if (a.kind != b.kind && !is_transfer(a.kind))
      return {"kind", "Make every rank of the group make the same calls in the same order."};
    if (a.dtype != b.dtype) return {"type", "Cast the operand to one type on every rank."};
    if (a.op != b.op) return {"op", "Give every rank the same `op`."};
    if (a.root != b.root)
      return {"root",
              "Give every rank the same value: it is a number in the group, not the caller's own."};
    if (a.numbering != b.numbering)
      return {"the order of their axes", "List the axes in the same order on every rank."};
    if (in_parts)
      return {"count", "Make each rank's `recv_sizes` what the others' `send_sizes` give it."};
    if (is_transfer(a.kind)) return {"count", "Give `recv` the shape that is sent."};
    return {"count",
            "Pad the operand to one size on every rank, and drop the padding after the call."};
  }

  Finding desertion(const Posting& posting, const std::vector<int>& gone) const {
    Finding finding = about(posting, FindingKind::hang);
    finding.ranks = gone;
    finding.evidence = std::make_shared<Evidence>(
        Evidence{{}, {{rank_ranges({posting.rank}), pending(posting)}, {rank_ranges(gone)}}});
    finding.headline =
        text("{} over {} waits for ever: {} never {} the matching call", posting.signature->kind,
             finding.axis, rank_ranges(gone), gone.size() == 1 ? "makes" : "make");
    finding.fix = origin(posting).phase == Phase::backward ? keep_in_backward
                  : is_transfer(posting.signature->kind)
                      ? "Give every send its recv, on the rank that it names."
                      : "Make the call on every rank of the group: take it out of the condition, "
                        "and let idle ranks pass zeros.";
    return finding;
  }

  template <class AbsentFrom>
  Finding cycle(const std::vector<const Posting*>& first_of, const Posting& start,
                const AbsentFrom& absent_from) const {
    std::vector<int> path;
    std::vector<bool> visited(first_of.size());
    int rank = start.rank;
    for (; !visited[rank]; rank = absent_from(*first_of[rank]).front()) {
      visited[rank] = true;
      path.push_back(rank);
    }
    path.erase(path.begin(), std::ranges::find(path, rank));
    Finding finding = about(*first_of[rank], FindingKind::hang);
    std::vector<std::string> links;
    for (size_t i = 0; i < std::min(path.size(), most_lines); ++i)
      links.push_back(std::to_string(path[i]));
    if (path.size() > most_lines) links.push_back(text("... ({} ranks)", path.size()));
    finding.headline =
        text("ranks wait for each other in a cycle: {} -> {}", join(links, " -> "), rank);
    const bool all_transfers = std::ranges::all_of(
        path, [&](int one) { return is_transfer(first_of[one]->signature->kind); });
    finding.fix = all_transfers ? "A send blocks until it is received. Let one side receive first, "
                                  "or start both together: group([send(...), recv(...)])."
                                : "Make these calls in one order on every rank.";
    Evidence evidence;
    for (const int one : path)
      evidence.waits.push_back({rank_ranges({one}), pending(*first_of[one])});
    finding.evidence = std::make_shared<Evidence>(std::move(evidence));
    finding.ranks = path;
    std::ranges::sort(finding.ranks);
    return finding;
  }

  const MeshProgram& programs_;
  const Stall& stall_;
};

}  // namespace

Finding explain_stall(const MeshProgram& programs, const Stall& stall) {
  const StallReader reader(programs, stall);
  return stall.mismatched ? reader.mismatch(*stall.mismatched) : reader.hang();
}

std::optional<Finding> find_stall(const Compiled& compiled) {
  const std::unique_ptr<Stall> stall = rehearse_calls(compiled.mesh);
  if (compiled.error_after_call && (!stall || !stall->mismatched))
    throw InputError(*compiled.error_after_call);
  return stall ? std::optional(explain_stall(compiled.mesh, *stall)) : std::nullopt;
}

}  // namespace shardcheck
