#pragma once

#include "checker/calls/wording.hpp"
#include "core/comm/record/record_events.hpp"

namespace shardcheck::traces {

/// Speaks of a record's calls. A record also shows how groups are made and connected, and which way
/// each rank's code went. Its arguments must outlive it.
class RecordWording final : public Wording {
 public:
  RecordWording(const Trace& trace, const Record& record, const CallOrigins& origins)
      : Wording(trace), record_(record), origins_(origins) {}

  std::string disagreement(const MemberCall& call, CallTerm term) const override;
  std::string never_made(const MemberCall& call, const std::vector<int>& ranks) const override;
  void add_cause(Finding& finding, const MemberCall& one, const MemberCall& other) const override;

 private:
  /// If the job hangs only by one of NCCL's rules, says which. Returns whether it does.
  bool add_rule_of_nccl(Finding& finding) const;

  const Record& record_;
  const CallOrigins& origins_;
};

}  // namespace shardcheck::traces
