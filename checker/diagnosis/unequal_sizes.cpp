#include "checker/diagnosis/unequal_sizes.hpp"

namespace shardcheck {

Finding finding_of(const UnequalSizes& sizes, const MeshProgram& programs) {
  const std::string axis = programs.mesh.label(sizes.axes);
  Finding finding{
      .kind = FindingKind::mismatch,
      .headline =
          text("matching calls over {} disagree in the sizes that they take from data", axis),
      .location = sizes.location,
      .tensor = sizes.tensor,
      .step = sizes.step,
      .axis = axis};
  for (const int rank : {sizes.sender, sizes.receiver}) insert_sorted(finding.ranks, rank);
  finding.details.push_back(text("Rank {} sends {} to rank {}, which expects {}.", sizes.sender,
                                 counted(sizes.sent, "element"), sizes.receiver, sizes.expected));
  finding.fix =
      "`recv_sizes` must be what the other ranks send: exchange the counts first, with an "
      "all_to_all "
      "of `send_sizes`. On the way back, the two change places.";
  return finding;
}

}  // namespace shardcheck
