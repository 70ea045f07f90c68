#pragma once

#include "checker/importers/text/fields.hpp"

// The line in which NCCL logs a call. A long log has little else, so this is where its time goes.
//
//   AllReduce: opCount 28c sendbuff P recvbuff P count 64 datatype 7 op 0 root 0 comm P [nranks=4]
//   stream P
namespace shardcheck::traces {

constexpr std::string_view call_mark = ": opCount ";

/// The kind with the longest name that `words` end with; null if there is none.
const KindInfo* kind_ending(std::string_view words);

/// As NCCL numbers them. The communicator's may be there though the others are torn.
struct CallFields {
  int64_t op_count = not_known;
  int64_t count = not_known;
  int64_t dtype = not_known;
  int64_t op = not_known;
  int64_t root = not_known;
  std::optional<uint64_t> address = {};
  int64_t size = not_known;
  std::optional<uint64_t> stream = {};
  bool is_whole = false;
};

/// `words` are what follows `call_mark`.
CallFields fields_of_call(std::string_view words);

CallTerms terms_of_call(const KindInfo& info, const CallFields& fields);

}  // namespace shardcheck::traces
