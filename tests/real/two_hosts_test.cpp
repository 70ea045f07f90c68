// Jobs that span the two hosts of tests/real/two-hosts, under real launchers.
#include "core/base/files.hpp"
#include "tests/real/jobs.hpp"

namespace shardcheck::testing {
namespace {

class TwoHosts : public Ranks {
 public:
  TwoHosts(std::string backend, const std::string& launcher, const char* path)
      : Ranks(std::move(backend)),
        launcher_{"tests/real/two-hosts", launcher, path ? path : launcher} {}

  // A host has two GPUs, so the ranks would share them if the hosts were taken for one.
  JobOutcome across(const Words& arguments, const std::string& lost = "") const {
    return run(arguments, {"LOSE=" + lost, "SHARDCHECK_DOUBLE_GPUS=2"}, launcher_);
  }

  void check_conform_finds_both_links() const {
    const std::string path = folder.path("links.yaml");
    const JobOutcome outcome =
        across({"conform", "--quick", "--bytes", "4KiB", "--hardware", path});
    BOOST_TEST_REQUIRE(outcome.status == 0, outcome.words());
    const std::string spec = folder.write(
        "timed.yaml", "include: [links.yaml]\nhardware: h100\nmesh: [dp: 4]\nmodel: [y: ones(1)]");
    const std::vector<Link> links = read_spec(load_document(spec)).hardware.value().links;
    BOOST_TEST_REQUIRE(links.size() == 2);
    BOOST_TEST(links[0].ranks.value() == 2);
  }

  // `mlp` passes, and then a second spec runs until the loss.
  JobOutcome lose(const std::string& lost) const {
    const std::string endless = folder.write(
        "endless.yaml", "include: [mlp.yaml]\ntrain: {optimizer: sgd(lr=0), steps: 1000000}\n");
    JobOutcome outcome = across({"run", mlp, endless, "--timeout", "3"}, lost);
    constexpr int a_rank_is_left = 99;
    BOOST_TEST(outcome.status != a_rank_is_left, outcome.words());
    CHECK_CONTAINS(outcome.out, "ran as 4 ranks");
    return outcome;
  }

  JobOutcome check_cut_link() const {
    JobOutcome outcome = lose("link");
    BOOST_TEST(outcome.status != 0);
    CHECK_CONTAINS(outcome.out, "ranks 2-3 stopped: no sign of life for 3 s (on second)");
    return outcome;
  }

  // Open MPI 5's mpirun leaves at once, at times with status 0, so only the file has the verdict.
  void check_second_host_dies() const {
    lose("second");
    CHECK_CONTAINS(read_file(folder.path("report.json"), SIZE_MAX), "ranks 2-3 died (on second)");
  }

 private:
  Words launcher_;
};

struct HostUnderMpirun : TwoHosts {
  HostUnderMpirun() : TwoHosts("host", "mpirun", nullptr) {}
};

struct CudaUnderMpirun : TwoHosts {
  CudaUnderMpirun() : TwoHosts("cuda", "mpirun", nullptr) {}
};

struct CudaUnderTorchrun : TwoHosts {
  CudaUnderTorchrun() : TwoHosts("cuda", "torchrun", std::getenv("SHARDCHECK_TORCHRUN")) {}
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(hosts_mpirun_host, HostUnderMpirun)

BOOST_AUTO_TEST_CASE(conform_passes_and_finds_both_links) { check_conform_finds_both_links(); }
BOOST_AUTO_TEST_CASE(a_host_that_is_cut_off_is_named) { check_cut_link(); }
BOOST_AUTO_TEST_CASE(a_host_that_dies_is_named) { check_second_host_dies(); }

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(hosts_mpirun_cuda, CudaUnderMpirun)

BOOST_AUTO_TEST_CASE(conform_passes_and_finds_both_links) { check_conform_finds_both_links(); }
BOOST_AUTO_TEST_CASE(a_host_that_dies_is_named) { check_second_host_dies(); }

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(hosts_torchrun, CudaUnderTorchrun)

BOOST_AUTO_TEST_CASE(both_sides_of_a_cut_link_say_what_they_have_lost) {
  const JobOutcome outcome = check_cut_link();
  BOOST_TEST(outcome.status == 1);
  CHECK_CONTAINS(outcome.err, "rank 0 shows no sign of life, so the job ends");
}

BOOST_AUTO_TEST_CASE(the_second_host_says_so_when_the_first_dies) {
  CHECK_CONTAINS(lose("first").err, "rank 0 has died, so the job ends");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace shardcheck::testing
