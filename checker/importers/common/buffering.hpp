#pragma once

#include "core/comm/terms.hpp"

namespace shardcheck::traces {

/// Whether a rank may finish the call before its peers begin theirs. It ends once its data is in
/// NCCL's buffers, which hold 4 MiB on each of the several channels to a peer.
inline bool may_end_early(const CallTerms& terms) {
  constexpr int64_t most_buffered_bytes = int64_t{32} << 20;
  const KindInfo& info = terms.info();
  const bool may_only_send = terms.kind == Collective::send || info.root == RootMeaning::member;
  const int64_t element_bytes = terms.dtype ? size_of(*terms.dtype) : 1;
  return may_only_send &&
         capped_product(terms.buffers.input.value_or(0), element_bytes) <= most_buffered_bytes;
}

}  // namespace shardcheck::traces
