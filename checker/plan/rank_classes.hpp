#pragma once

#include "checker/result/result.hpp"

namespace shardcheck {

/// Adds a call to the row of its like. Numbers in what it serves become `*`, so that repeated
/// layers make one row.
void add_call(RankClass& ranks, CallTotal call);

RankClass class_of(const ProgramSummary& program, const Result& result);

/// Of the plan, or else of the recorded job.
std::vector<RankClass> rank_classes(const Result& result);

/// "written by hand", or the rule that asked for it.
std::string cause_of(const ListedOp& op);

}  // namespace shardcheck
