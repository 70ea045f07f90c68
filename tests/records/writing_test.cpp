#include <boost/test/unit_test.hpp>
#include <future>

#include "core/comm/record/record.hpp"
#include "tests/support/program.hpp"

namespace shardcheck::testing {

// The lock is of an open folder and not of a process, so threads contend for it as two runs do.
BOOST_AUTO_TEST_CASE(two_records_written_to_one_folder_at_once_leave_one_of_them_whole) {
  const ScratchFolder folder;
  const auto write = [&](int ranks) {
    Record record{Mesh({"dp"}, {ranks})};
    for (int rank = 0; rank < ranks; ++rank) record.ranks[rank].end.how = RankEnd::How::finished;
    write_record(folder.path("record"), record);
  };
  for (int round = 0; round < 10; ++round) {
    std::future<void> other = std::async(std::launch::async, write, 8);
    write(12);
    other.get();
    const Record left = read_record(folder.path("record"));
    BOOST_TEST(left.ranks_cut_short().empty());
    BOOST_TEST(std::ssize(left.ranks) == left.mesh.rank_count());
  }
}

}  // namespace shardcheck::testing
