#pragma once

#include "checker/result/result.hpp"
#include "core/comm/terms.hpp"

namespace shardcheck {

/// For a CallTotal: "float32, op=sum, root=0", or nothing if the call has no data.
std::set<std::string> shown_terms(const CallTerms& terms);

/// Adds a call to the row of its like. Numbers in what it serves become `*`, so that repeated
/// layers make one row.
void add_call(RankClass& ranks, CallTotal call);

RankClass class_of(const ProgramSummary& program, const Result& result);

/// Of the plan, or else of the recorded job.
std::vector<RankClass> rank_classes(const Result& result);

/// "pp=1", "pp=0 tp=0-2" or "all 8 ranks". Only ranks that no coordinates select are listed.
std::string class_name(const std::vector<int>& ranks, const Mesh& mesh);

/// "written by hand", or the rule that asked for it.
std::string cause_of(const ListedOp& op);

}  // namespace shardcheck
