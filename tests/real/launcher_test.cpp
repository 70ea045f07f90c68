#include "real/job/launcher.hpp"

#include <filesystem>
#include <map>

#include "real/job/rank_zero_host.hpp"
#include "tests/real/jobs.hpp"

namespace shardcheck::testing {
namespace {

using namespace real;
using Variables = std::map<std::string, std::string>;

std::optional<Launch> launch_of(Variables variables, const std::string& rendezvous = "") {
  return find_launch([&](const char* name) { return variables[name]; }, rendezvous);
}

Variables slurm() {
  return {{"SLURM_PROCID", "9"},  {"SLURM_NTASKS", "16"},
          {"SLURM_LOCALID", "1"}, {"SLURM_JOB_ID", "77"},
          {"SLURM_STEP_ID", "0"}, {"SLURM_STEP_NODELIST", "gpu[07-08,12],big1"}};
}

Variables with(Variables variables, const Variables& changes) {
  for (const auto& [name, value] : changes) variables[name] = value;
  return variables;
}

Variables hydra() {
  return {{"PMI_RANK", "5"}, {"PMI_SIZE", "8"}, {"MPI_LOCALRANKID", "1"}, {"MPI_LOCALNRANKS", "4"}};
}

std::string place_of(const Variables& variables, const std::string& rendezvous = "") {
  const Launch launch = launch_of(variables, rendezvous).value();
  return text("{} {} {} {} {}", launch.launcher, launch.rank, launch.size, launch.local_rank,
              launch.address.substr(0, launch.address.rfind(':')));
}

}  // namespace

BOOST_AUTO_TEST_SUITE(launchers)

BOOST_AUTO_TEST_CASE(the_innermost_launcher_gives_the_rank_and_the_address) {
  const Launch srun = launch_of(slurm()).value();
  BOOST_TEST(text("{} {} {} {}", srun.launcher, srun.rank, srun.size, srun.local_rank) ==
             "srun 9 16 1");
  BOOST_TEST(srun.address.starts_with("gpu07:2"));
  BOOST_TEST(launch_of(with(slurm(), {{"SLURM_STEP_ID", "1"}})).value().address != srun.address);
  BOOST_TEST(launch_of(slurm(), "head:4000").value().address == "head:4000");

  const Variables torch = with(slurm(), {{"RANK", "3"},
                                         {"WORLD_SIZE", "8"},
                                         {"LOCAL_RANK", "3"},
                                         {"LOCAL_WORLD_SIZE", "4"},
                                         {"MASTER_ADDR", "head"},
                                         {"MASTER_PORT", "29500"}});
  BOOST_TEST(launch_of(torch).value().rank == 3);
  BOOST_TEST(launch_of(torch).value().address.starts_with("head:"));
  BOOST_TEST(launch_of(torch).value().address != "head:29500");
  BOOST_TEST(launch_of(with(torch, {{"LOCAL_WORLD_SIZE", "8"}})).value().address.starts_with('@'));

  const Launch paddle = launch_of({{"PADDLE_TRAINER_ID", "1"},
                                   {"PADDLE_TRAINERS_NUM", "2"},
                                   {"PADDLE_RANK_IN_NODE", "0"},
                                   {"FLAGS_selected_gpus", "5"},
                                   {"PADDLE_TRAINER_ENDPOINTS", "first:6170,second:6170"}})
                            .value();
  BOOST_TEST(paddle.local_rank == 5);
  BOOST_TEST(paddle.address.starts_with("first:"));
}

BOOST_AUTO_TEST_CASE(a_batch_script_is_no_launcher_and_nonsense_is_refused) {
  BOOST_TEST(!launch_of({}));
  BOOST_TEST(!launch_of(with(slurm(), {{"SLURM_STEP_ID", ""}})));
  BOOST_TEST(!launch_of(with(slurm(), {{"SLURM_STEP_ID", "4294967290"}})));
  BOOST_CHECK_THROW(launch_of(with(slurm(), {{"SLURM_PROCID", "16"}})), InputError);
  BOOST_CHECK_THROW(launch_of(with(slurm(), {{"SLURM_NTASKS", "many"}})), InputError);
  BOOST_CHECK_THROW(launch_of(slurm(), "head"), InputError);
  BOOST_TEST(first_slurm_host("rack[2,4]-n[010-020],login") == "rack2-n010");
}

BOOST_AUTO_TEST_CASE(machines_agree_on_the_job_however_each_names_the_first) {
  const Variables first{{"RANK", "0"},
                        {"WORLD_SIZE", "2"},
                        {"LOCAL_RANK", "0"},
                        {"LOCAL_WORLD_SIZE", "1"},
                        {"MASTER_ADDR", "localhost"},
                        {"MASTER_PORT", "29500"},
                        {"TORCHELASTIC_RESTART_COUNT", "1"}};
  const Launch near = launch_of(first).value();
  const Launch far = launch_of(with(first, {{"RANK", "1"},
                                            {"MASTER_ADDR", "head.example"},
                                            {"TORCHELASTIC_RESTART_COUNT", "0"}}))
                         .value();
  BOOST_TEST(near.job == far.job);
  BOOST_TEST(split(near.address, ':')[1] == split(far.address, ':')[1]);
  BOOST_TEST(launch_of(with(first, {{"MASTER_PORT", "29501"}})).value().job != near.job);
  BOOST_TEST(near.on_every_interface);
  BOOST_TEST(!launch_of(first, "localhost:4000").value().on_every_interface);
  BOOST_TEST(!launch_of(with(first, {{"LOCAL_WORLD_SIZE", "2"}})).value().on_every_interface);

  const auto paddle_job = [](const std::string& master) {
    return launch_of({{"PADDLE_TRAINER_ID", "1"},
                      {"PADDLE_TRAINERS_NUM", "2"},
                      {"PADDLE_RANK_IN_NODE", "0"},
                      {"PADDLE_MASTER", master}})
        .value()
        .job;
  };
  BOOST_TEST(paddle_job("localhost:6170") == paddle_job("head:6170"));
  BOOST_TEST(paddle_job("head:6170") != paddle_job("head:6171"));
}

BOOST_AUTO_TEST_CASE(each_mpi_gives_the_rank_and_rank_zeros_machine) {
  const Variables open_mpi{{"OMPI_COMM_WORLD_RANK", "5"},
                           {"OMPI_COMM_WORLD_SIZE", "8"},
                           {"OMPI_COMM_WORLD_LOCAL_RANK", "1"},
                           {"OMPI_COMM_WORLD_LOCAL_SIZE", "4"}};
  BOOST_TEST(place_of(with(open_mpi,
                           {{"PMIX_NAMESPACE", "123"},
                            {"OMPI_MCA_orte_hnp_uri", "123.0;tcp://127.0.0.1,192.0.2.1:4567"}})) ==
             "mpirun 5 8 1 192.0.2.1");
  BOOST_TEST(place_of(with(open_mpi, {{"PMIX_NAMESPACE", "prterun-gpu-07-4242@1"}})) ==
             "mpirun 5 8 1 gpu-07");
  // Under Slurm, the variables of the step are those of Hydra's own processes.
  BOOST_TEST(place_of(with(slurm(), with(hydra(), {{"SLURM_JOB_NODELIST", "gpu[07-08]"}}))) ==
             "mpiexec 5 8 1 gpu07");
  BOOST_TEST(place_of(hydra(), "head:4000") == "mpiexec 5 8 1 head");
  BOOST_CHECK_THROW(launch_of(hydra()), InputError);
  BOOST_TEST(place_of({{"MV2_COMM_WORLD_RANK", "5"},
                       {"MV2_COMM_WORLD_SIZE", "8"},
                       {"MV2_COMM_WORLD_LOCAL_RANK", "1"},
                       {"MASTER_ADDR", "head"}}) == "mpirun_rsh 5 8 1 head");
  BOOST_TEST(place_of(with(slurm(), {{"PMI_RANK", "9"}, {"PMI_SIZE", "16"}})) ==
             "srun 9 16 1 gpu07");
}

BOOST_AUTO_TEST_CASE(one_of_several_processes_never_runs_a_job_of_its_own) {
  for (const Variables& unknown : std::vector<Variables>{{{"PMI_RANK", "0"}, {"PMI_SIZE", "2"}},
                                                         {{"RANK", "0"}, {"WORLD_SIZE", "2"}},
                                                         {{"PMIX_RANK", "0"}},
                                                         {{"PALS_RANKID", "0"}},
                                                         {{"PMI_ID", "1"}}})
    BOOST_CHECK_THROW(launch_of(unknown), InputError);
  BOOST_TEST(!launch_of({{"RANK", "0"}, {"WORLD_SIZE", "1"}}));
  BOOST_TEST(!launch_of({{"PMI_RANK", "0"}, {"PMI_SIZE", "1"}, {"MPI_LOCALRANKID", "0"}}));
  BOOST_TEST(!launch_of(with(slurm(), {{"SLURM_PROCID", "0"},
                                       {"SLURM_NTASKS", "1"},
                                       {"PMIX_RANK", "0"},
                                       {"PMIX_NAMESPACE", "slurm.pmix.77.0"}})));
}

BOOST_AUTO_TEST_CASE(the_batch_script_runs_every_check_and_gives_the_worst_status) {
  const ScratchFolder folder;
  const std::string srun = folder.write("srun", R"(#!/bin/sh
echo "$*"
case $* in *conform*) exit "$FIRST" ;; *--json*) exit "$SECOND" ;; esac)");
  std::filesystem::permissions(srun, std::filesystem::perms::owner_all);
  for (const auto& [first, second, worst] :
       {std::tuple(0, 0, 0), {3, 0, 3}, {3, 1, 1}, {137, 3, 1}}) {
    const Outcome outcome = run_command(
        {"env", text("PATH={}:{}", folder.path(""), std::getenv("PATH")), "SLURM_JOB_ID=77",
         text("FIRST={}", first), text("SECOND={}", second), "bash", "scripts/gpu-slurm.sbatch"});
    BOOST_TEST(outcome.status == worst);
    CHECK_CONTAINS(outcome.out, "--record record-77");
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace shardcheck::testing
