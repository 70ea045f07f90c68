// Part of the command line's tests only in a build with SHARDCHECK_REAL=OFF.
#include <boost/test/unit_test.hpp>

#include "tests/support/program.hpp"
#include "tests/support/specs.hpp"

namespace shardcheck::testing {

BOOST_AUTO_TEST_CASE(without_real_ranks_their_commands_cannot_be_run) {
  for (const std::string backend : {"host", "cuda"}) {
    for (const Outcome& outcome :
         {run_program({"conform", "--backend", backend}),
          run_program({"run", "specs/starters/mlp.yaml", "--backend", backend})}) {
      BOOST_TEST(outcome.status == 3);
      CHECK_CONTAINS(outcome.err, "SHARDCHECK_REAL=OFF");
    }
  }
}

}  // namespace shardcheck::testing
