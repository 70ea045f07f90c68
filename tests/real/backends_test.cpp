#include <filesystem>

#include "core/base/files.hpp"
#include "tests/real/jobs.hpp"
#include "tests/support/random_spec.hpp"

namespace shardcheck::testing {
namespace {

struct Host : Ranks {
  Host() : Ranks("host") {}
};

struct Cuda : Ranks {
  Cuda() : Ranks("cuda") {}
};

void check_shipped_specs(const Ranks& ranks) {
  Words small;
  Words large;
  for (const char* folder : {"specs/functions", "specs/features", "specs/bugs", "specs/paddle"}) {
    for (const std::string& file : spec_files(folder))
      (file.find("vocab-ce") == std::string::npos ? small : large).push_back(file);
  }
  // The spec with the most ranks comes first, so that one set of processes serves them all.
  ranks.check_passes(Words{"specs/models/llama-4d.yaml", "specs/models/llama-uneven.yaml"} + small);
  ranks.check_passes(large + Words{"--set", "vars.seq=64", "--set", "vars.vocab=301"});
}

void check_random_plans(const Ranks& ranks) {
  for (int seed = 0; seed < 30; ++seed)
    ranks.folder.write(text("random/{}.yaml", seed), random_spec(seed));
  ranks.check_passes({ranks.folder.path("random")});
}

// Ranks would hang on the bug's sizes, and the record of the fix has the true ones.
void check_sizes_from_data(const Ranks& ranks) {
  const std::string pair = source_path("specs/bugs/repeated-expert-counted-once");
  const std::string record = ranks.folder.path("real");
  const std::string simulated = ranks.folder.path("simulated");
  ranks.check_passes({pair});
  ranks.check_passes({pair + "/fixed.yaml", "--record", record});
  BOOST_TEST(run_program({"run", pair + "/fixed.yaml", "--record", simulated}).status == 0);
  BOOST_TEST(run_program({"compare", simulated, record}).status == 0);
  BOOST_TEST(run_program({"trace", record, "--spec", pair + "/fixed.yaml"}).status == 0);
}

// Only the ranks see these values: the reference runs no block's code.
void check_bad_values_in_a_block(const Ranks& ranks) {
  for (const auto& [code, says] :
       {std::pair("embedding(ids - rank(tp) * 4, table)", "out of range"),
        {"embedding(ids % (ids * rank(tp)), table)", "divided by zero"}}) {
    const std::string spec = ranks.folder.write("ids.yaml", text(R"yaml(
mesh: [tp: 2]
inputs: {{ids: "tensor([1, 6])"}}
params: {{table: "normal([8, 3])"}}
model:
  - y:
      local:
        - all: all_reduce({}, tp)
      reference: embedding(ids, table)
place: {{table: {{tp: shard(0)}}}}
)yaml",
                                                                 code));
    const JobOutcome outcome = ranks.run({"run", spec});
    BOOST_TEST(outcome.status == 2, outcome.words());
    CHECK_CONTAINS(outcome.err, "ids.yaml:8:");
    CHECK_CONTAINS(outcome.err, says);
  }
}

// A stand-in for the Hydra of MPICH or Intel MPI, which starts four ranks on this machine.
Words hydra_launcher() {
  return {"sh", "-c", R"(
    export PMI_SIZE=4 MPI_LOCALNRANKS=4 I_MPI_HYDRA_UUID=$$
    for rank in 1 2 3; do PMI_RANK=$rank MPI_LOCALRANKID=$rank "$@" & done
    PMI_RANK=0 MPI_LOCALRANKID=0 "$@"; status=$?; wait; exit $status)",
          "sh"};
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(host, Host)

BOOST_AUTO_TEST_CASE(the_shipped_specs_pass) { check_shipped_specs(*this); }
BOOST_AUTO_TEST_CASE(random_plans_pass) { check_random_plans(*this); }
BOOST_AUTO_TEST_CASE(sizes_may_come_from_data) { check_sizes_from_data(*this); }
BOOST_AUTO_TEST_CASE(a_bad_id_or_divisor_is_bad_input) { check_bad_values_in_a_block(*this); }
BOOST_AUTO_TEST_CASE(a_rank_that_dies_stops_or_errs_is_named) { check_kill_stop_and_corruption(); }
BOOST_AUTO_TEST_CASE(a_fault_of_a_long_run_is_reported_at_once) { check_faults_of_a_long_run(); }
BOOST_AUTO_TEST_CASE(conform_passes_and_names_a_wrong_rank) { check_conform(); }
BOOST_AUTO_TEST_CASE(its_record_passes_against_the_spec_and_the_simulators) { check_record(); }

BOOST_AUTO_TEST_CASE(it_joins_mpirun) {
  // As variables, because each of Open MPI 4 and 5 refuses some of the other's options.
  check_launcher({"env", "OMPI_MCA_plm=isolated", "OMPI_MCA_btl=self,vader",
                  "OMPI_MCA_oob_tcp_if_include=lo", "sh", "-c",
                  R"(LD_PRELOAD="$LD_PRELOAD $0" exec "$@")",
                  build_path("libshardcheck_loopback.so"), "mpirun", "--allow-run-as-root",
                  "--oversubscribe", "-n", "4"});
}

BOOST_AUTO_TEST_CASE(it_gives_mpirun_only_options_that_open_mpi_4_and_5_both_have) {
  const std::string strict = folder.write("bin/mpirun", R"(#!/bin/sh
for word; do
  case $word in --oversubscribe | --bind-to | --host | -n) ;; -*) exit 213 ;; esac
done
PATH=${PATH#*:} exec mpirun "$@")");
  std::filesystem::permissions(strict, std::filesystem::perms::owner_all);
  const JobOutcome outcome =
      run({"run", mlp}, {text("PATH={}:{}", folder.path("bin"), std::getenv("PATH"))});
  BOOST_TEST(outcome.status == 0, outcome.words());
}

BOOST_AUTO_TEST_CASE(its_ranks_listen_on_loopback_only_and_do_not_outlive_the_program) {
  const JobOutcome outcome = interrupt("INT");
  BOOST_TEST(outcome.status == 130);
  CHECK_CONTAINS(outcome.out, "0100007F:");
  for (const std::string& address : split(outcome.out, '\n')) {
    BOOST_TEST((address.empty() || address.starts_with("0100007F:") ||
                address.starts_with("00000000000000000000000001000000:")),
               address);
  }
  BOOST_TEST(interrupt("KILL").status == 137);
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(cuda, Cuda)

BOOST_AUTO_TEST_CASE(the_shipped_specs_pass) { check_shipped_specs(*this); }
BOOST_AUTO_TEST_CASE(random_plans_pass) { check_random_plans(*this); }
BOOST_AUTO_TEST_CASE(sizes_may_come_from_data) { check_sizes_from_data(*this); }
BOOST_AUTO_TEST_CASE(a_bad_id_or_divisor_is_bad_input) { check_bad_values_in_a_block(*this); }
BOOST_AUTO_TEST_CASE(a_rank_that_dies_stops_or_errs_is_named) { check_kill_stop_and_corruption(); }
BOOST_AUTO_TEST_CASE(a_fault_of_a_long_run_is_reported_at_once) { check_faults_of_a_long_run(); }
BOOST_AUTO_TEST_CASE(conform_passes_and_names_a_wrong_rank) { check_conform(); }
BOOST_AUTO_TEST_CASE(its_record_passes_against_the_spec_and_the_simulators) { check_record(); }

BOOST_AUTO_TEST_CASE(every_type_passes_with_two_streams_and_empty_shards) {
  const std::string sweep = folder.write("sweep.yaml", R"yaml(
include: [mlp.yaml]
mesh: [dp: 3, tp: 2]
params: {w1: "normal([4, 1])", w2: "normal([1, 4])"}
sharding: {axis: dp, level: 0}
runtime: {streams: 2}
sweep: {dtype: [float64, float32, bfloat16, float16], sharding.level: [0, 1, 3]}
)yaml");
  check_passes({sweep});
}

BOOST_AUTO_TEST_CASE(a_tie_that_a_ring_breaks_is_no_fault_but_a_wrong_rank_still_is) {
  const std::string spec = folder.write("ties.yaml", R"yaml(
mesh: [tp: 3]
params: {x: "normal([1, 9])", w: "normal([9, 20])"}
model:
  - y: expand(tanh(x), [3, 9]) @ w
  - loss: sum(amax(y, 0))
place: {w: {tp: shard(0)}, y: {tp: replicate}}
train: {}
)yaml");
  const JobOutcome outcome = run({"run", spec, "--record", folder.path("record")});
  BOOST_TEST(outcome.status == 0, outcome.words());
  CHECK_CONTAINS(outcome.out, "grad(y) depends on an exact tie");
  BOOST_TEST(run_program({"compare", spec, folder.path("record")}).status == 0);
  BOOST_TEST(run({"run", spec}, plant("corrupt_received@1")).ranks == std::vector{1});
}

BOOST_AUTO_TEST_CASE(the_double_catches_each_mistake_that_a_backend_could_make) {
  const std::string spec = folder.write("broadcast.yaml", R"yaml(
include: [mlp.yaml]
runtime: {streams: 2}
train:
  before:
    - shared: {local: [same: "broadcast(x, tp, root=1)"], out: {dp: shard(0)}}
)yaml");
  check_passes({spec});
  for (const auto& [fault, says] : {std::pair("missing_wait", "before its allocation"),
                                    {"host_pointer", "is given a host pointer"},
                                    {"wrong_count", "not finite"},
                                    {"wrong_count@1", "calls disagree"},
                                    {"wrong_type", "not finite"},
                                    {"wrong_type@1", "calls disagree"},
                                    {"swapped_dims", "CUBLAS_STATUS_INVALID_VALUE"},
                                    {"global_root", "3 is not in a group of 2"}}) {
    const JobOutcome outcome = run({"run", spec}, plant(fault));
    BOOST_TEST(outcome.status == 1, fault + outcome.words());
    CHECK_CONTAINS(outcome.out, says);
  }
}

BOOST_AUTO_TEST_CASE(the_double_catches_races_and_stray_accesses_in_the_ptx) {
  for (const auto& [fault, says] : {std::pair("stray_read", "reads outside its operands"),
                                    {"stray_write", "writes outside its result"},
                                    {"write_in_gap", "writes between the elements"},
                                    {"misaligned", "is not aligned"},
                                    {"racing_writes", "it writes what another writes"},
                                    {"early_read", "it writes what another reads"},
                                    {"late_read", "it reads what another writes"}}) {
    const JobOutcome outcome = run({"run", mlp, "--set", "mesh.dp=1"}, plant(text("{}@1", fault)));
    BOOST_TEST(outcome.ranks == std::vector{1}, fault + outcome.words());
    CHECK_CONTAINS(outcome.out, says);
  }
}

BOOST_AUTO_TEST_CASE(the_kernels_bear_a_small_grid_and_the_error_of_approximate_instructions) {
  const Words conform{"conform", "--quick", "--ranks", "1", "--bytes", "4KiB"};
  for (const char* skew : {"SHARDCHECK_DOUBLE_SKEW=2", "SHARDCHECK_DOUBLE_SKEW=-2"}) {
    const JobOutcome outcome = run(conform, {skew, "SHARDCHECK_DOUBLE_BLOCKS=2"});
    BOOST_TEST(outcome.status == 0, outcome.words());
    // Even one rank is timed, so that one GPU is enough to test the timing.
    CHECK_CONTAINS(outcome.out, "float32       8.0     0.51     0.00");
  }
  CHECK_CONTAINS(run(conform, {"SHARDCHECK_DOUBLE_SKEW=5000"}).out, "primitives differ");
}

BOOST_AUTO_TEST_CASE(ptx_that_the_double_does_not_know_is_an_error) {
  const auto translate = [&](const std::string& outside, const std::string& inside) {
    const std::string ptx =
        folder.write("one.ptx", text("{}\n.func one()\n{{\n{}\n}}\n", outside, inside));
    return run_command(
        {"python3", "-B", "tests/real/double/ptx/translate.py", ptx, folder.path("one.cpp")});
  };
  BOOST_TEST(translate("", "add.rn.f32 %f1, %f2, %f3;").status == 0);
  for (const auto& [outside, inside, says] :
       {std::tuple("", "bar.sync 0;", "unknown instruction bar.sync"),
        {"", "add.rn.ftz.f32 %f1, %f2, %f3;", "unknown instruction add.rn.ftz.f32"},
        {"", "mov.u32 %r1, %tid.y;", "unknown operand %tid.y"},
        {".shared .b8 tile[4];", "ret;", "unknown directive .shared"}}) {
    const Outcome outcome = translate(outside, inside);
    BOOST_TEST(outcome.status == 1);
    CHECK_CONTAINS(outcome.err, says);
  }
}

// Rank 0's send can go only once rank 2 has come, which waits for rank 1, which waits for that
// send.
BOOST_AUTO_TEST_CASE(a_batch_would_hang_at_first_use_if_its_peers_had_not_been_greeted) {
  const std::string spec = folder.write("relay.yaml", R"yaml(
mesh: [pp: 3]
inputs: {x: "normal([4])"}
model:
  - y:
      local:
        - got: >
            group([send(x, pp, 1), recv(x.shape, pp, 2)])[1] if rank(pp) == 0
            else send(recv(x.shape, pp, rank(pp) - 1), pp, (rank(pp) + 1) % 3)
      reference: x
)yaml");
  check_passes({spec});
  const JobOutcome outcome = run({"run", spec, "--timeout", "1"}, plant("no_greetings"));
  BOOST_TEST(outcome.kind == "hang", outcome.words());
  CHECK_CONTAINS(outcome.out, "stalled");
}

BOOST_AUTO_TEST_CASE(the_quick_conform_finds_each_fault_of_calls) {
  const Words quick{"conform", "--quick", "--ranks", "2", "--bytes", "1KiB"};
  for (const auto& [fault, says] : {std::pair("keeps_nan", "with NaNs, op=max"),
                                    {"wrong_count", "all_reduce of"},
                                    {"corrupt_sent@1", "all_reduce of"}}) {
    const JobOutcome outcome = run(quick, plant(fault));
    BOOST_TEST(outcome.status == 1, fault + outcome.words());
    CHECK_CONTAINS(outcome.out, says);
  }
}

BOOST_AUTO_TEST_CASE(a_rank_whose_kernel_never_ends_is_found_through_the_waits_of_others) {
  const JobOutcome outcome = run({"run", mlp, "--timeout", "3"}, plant("endless_kernel@2"));
  BOOST_TEST(outcome.ranks == std::vector{2}, outcome.words());
  CHECK_CONTAINS(outcome.out, "rank 2 stalled");
  CHECK_CONTAINS(outcome.out, "rank 3: in all_reduce of 16 float64");
}

BOOST_AUTO_TEST_CASE(a_spec_that_would_hang_never_reaches_the_backend) {
  const JobOutcome outcome =
      run({"run", "specs/bugs/both-peers-send-first/bug.yaml"}, {"SHARDCHECK_DOUBLE_GPUS=0"});
  BOOST_TEST(outcome.status == 0, outcome.words());
  CHECK_CONTAINS(outcome.out, "in a cycle");
}

BOOST_AUTO_TEST_CASE(no_driver_too_few_gpus_or_too_little_memory_is_status_3) {
  for (const auto& [variable, says] :
       {std::pair("SHARDCHECK_DOUBLE_GPUS=0", "no NVIDIA driver"),
        {"SHARDCHECK_DOUBLE_GPUS=3", "too few GPUs for 4 ranks"},
        {"SHARDCHECK_DOUBLE_MEMORY=300", "too little device memory"}}) {
    const JobOutcome outcome = run({"run", mlp}, {variable});
    BOOST_TEST(outcome.status == 3, outcome.words());
    CHECK_CONTAINS(outcome.out, says);
  }
  const JobOutcome shared = run({"run", mlp, "--share-gpus"}, {"SHARDCHECK_DOUBLE_GPUS=1"});
  BOOST_TEST(shared.status == 0, shared.words());
  CHECK_CONTAINS(shared.out, "sharing 1 GPU");
}

BOOST_AUTO_TEST_CASE(nccl_out_of_memory_is_status_3_in_any_of_its_words) {
  const auto status_after = [&](const std::string& warning, int64_t memory) {
    return run({"run", mlp},
               plant("cuda_error@1") + Words{"SHARDCHECK_DOUBLE_WARNING=" + warning,
                                             text("SHARDCHECK_DOUBLE_MEMORY={}", memory)})
        .status;
  };
  for (const char* warning :
       {"Cuda failure 2 'out of memory'", "Failed to CUDA calloc async 608 bytes",
        "Failed to CUDA host alloc 4 bytes"})
    BOOST_TEST(status_after(warning, 1 << 30) == 3, warning);
  BOOST_TEST(status_after("a warning that names no cause", 1 << 20) == 3);
  BOOST_TEST(status_after("a warning that names no cause", 1 << 30) == 1);
}

BOOST_AUTO_TEST_CASE(a_launchers_ranks_go_over_tcp_only_if_they_must_share) {
  const Words sharing{"run", mlp, "--share-gpus"};
  const JobOutcome own = run(sharing, plant("no_tcp"), hydra_launcher());
  BOOST_TEST(own.status == 0, own.words());
  // The two ranks that run have a GPU each, but the job as a whole has too few.
  const JobOutcome shared = run({"conform", "--share-gpus", "--ranks", "2", "--bytes", "1KiB"},
                                {"SHARDCHECK_DOUBLE_GPUS=2"}, hydra_launcher());
  BOOST_TEST(shared.status == 0, shared.words());
  CHECK_CONTAINS(shared.out, "sharing 2 GPUs, so by TCP");
  CHECK_CONTAINS(shared.out, "nothing is timed");
}

// On the double's clock every call takes 8 microseconds, so 8,000 bytes go at 1 GB/s.
BOOST_AUTO_TEST_CASE(conform_writes_the_links_that_it_measures_for_a_spec_to_include) {
  const JobOutcome outcome =
      run({"conform", "--ranks", "2", "--bytes", "8000", "--hardware", folder.path("links.yaml")});
  BOOST_TEST(outcome.status == 0, outcome.words());
  const std::string spec = folder.write(
      "timed.yaml", "include: [links.yaml]\nhardware: h100\nmesh: [dp: 2]\nmodel: [y: ones(1)]");
  const std::vector<Link> links = read_spec(load_document(spec)).hardware.value().links;
  BOOST_TEST_REQUIRE(links.size() == 1);
  BOOST_TEST(links[0].ranks.value() == 2);
  BOOST_TEST(links[0].bandwidth * links[0].efficiency == 1e9);
  BOOST_TEST(links[0].latency == 8e-6, boost::test_tools::tolerance(1e-9));
}

// On the double's clock, a call takes the GPU 8 microseconds, and the host 70 to start.
BOOST_AUTO_TEST_CASE(conform_times_the_gpu_and_shows_a_maximum_that_keeps_a_nan) {
  const JobOutcome outcome =
      run({"conform", "--ranks", "2", "--bytes", "8000"}, plant("keeps_nan"));
  CHECK_CONTAINS(outcome.out,
                 "all_reduce             8000       2000   float32       8.0     1.00     1.00");
  BOOST_TEST(outcome.status == 1);
  CHECK_CONTAINS(outcome.out, "with NaNs, op=max");
}

BOOST_AUTO_TEST_CASE(a_whole_power_is_cast_as_on_the_simulator) {
  check_passes({folder.write("powers.yaml", R"yaml(
mesh: [dp: 2]
inputs: {b: "tensor([3.0, 9, 5, 10])", e: "tensor([1.0, 0.5, 3, 2])"}
model:
  - y: sum(cast(b ** e, int64))
place: {b: {dp: shard(0)}, e: {dp: shard(0)}}
sweep: {dtype: [float64, float32]}
expect: {values: {y: 231}}
)yaml")});
}

BOOST_AUTO_TEST_CASE(it_joins_hydra) { check_launcher(hydra_launcher()); }

BOOST_AUTO_TEST_CASE(no_rank_outlives_the_program) {
  const JobOutcome outcome = interrupt("INT");
  BOOST_TEST(outcome.status == 130);
  BOOST_TEST(outcome.out.empty());
  CHECK_CONTAINS(outcome.err, "ending the job on signal 2");
  BOOST_TEST(interrupt("KILL").status == 137);
}

BOOST_AUTO_TEST_CASE(it_joins_slurm_over_tcp) {
  // A stand-in for srun. With no count of the ranks on this machine, they meet at its address.
  check_launcher({"sh", "-c", R"(
    export SLURM_NTASKS=4 SLURM_JOB_ID=$$ SLURM_STEP_ID=0 SLURM_STEP_NODELIST=localhost
    for rank in 1 2 3; do SLURM_PROCID=$rank SLURM_LOCALID=$rank "$@" & done
    SLURM_PROCID=0 SLURM_LOCALID=0 "$@"; status=$?; wait; exit $status)",
                  "sh"});
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(machines, Cuda)

// Rank 0 listens on every interface here, so the job gets a network with only loopback.
BOOST_AUTO_TEST_CASE(two_of_torchrun_meet_though_the_first_calls_itself_localhost) {
  check_launcher({"unshare", "--net", "--map-root-user", "sh", "-c", R"(
    ip link set lo up
    export WORLD_SIZE=4 LOCAL_WORLD_SIZE=2 MASTER_PORT=29500 TORCHELASTIC_RUN_ID=none
    for rank in 2 3; do
      MASTER_ADDR=127.0.0.2 TORCHELASTIC_RESTART_COUNT=1 RANK=$rank LOCAL_RANK=$rank "$@" &
    done
    export MASTER_ADDR=localhost TORCHELASTIC_RESTART_COUNT=0
    RANK=1 LOCAL_RANK=1 "$@" &
    RANK=0 LOCAL_RANK=0 "$@"; status=$?; wait; exit $status)",
                  "sh"});
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(torchrun, Cuda)

BOOST_AUTO_TEST_CASE(the_cuda_backend_joins_it) {
  const char* program = std::getenv("SHARDCHECK_TORCHRUN");
  check_launcher({program ? program : "torchrun", "--nproc-per-node=4", "--rdzv-backend=c10d",
                  "--rdzv-endpoint=localhost:0", "--local-addr=localhost", "--no-python"});
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(bundle, Cuda)

BOOST_AUTO_TEST_CASE(it_is_small_and_needs_only_the_runtimes_cuda_and_nccl) {
  namespace fs = std::filesystem;
  const std::string bundle = folder.path("bundle");
  const Outcome made = run_command({"scripts/gpu-bundle", build_path(""), bundle});
  BOOST_TEST_REQUIRE(made.status == 0, made.err);
  uintmax_t bytes = 0;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(bundle))
    bytes += entry.is_regular_file() ? entry.file_size() : 0;
  BOOST_TEST(bytes < 50U << 20);
  Words allowed{"linux-vdso", "ld-linux", "libc.",  "libm.",      "libstdc++",
                "libgcc_s",   "libdl.",   "librt.", "libpthread."};
  for (const char* file : {"/build/shardcheck", "/build/libshardcheck_cuda.so"}) {
    const Outcome needs = run_command({"ldd", bundle + file});
    CHECK_CONTAINS(needs.out, "libc.");
    for (const std::string& line : split(needs.out, '\n')) {
      const auto is_named = [&](const std::string& name) { return line.find(name) != line.npos; };
      BOOST_TEST((line.empty() || std::ranges::any_of(allowed, is_named)), file + line);
    }
    allowed = allowed + Words{"libcublas", "libnccl"};
  }
  // The module loads against the real libraries, never the current folder's, and finds no GPU.
  folder.write("libnccl.so.2", "not a library");
  const Outcome real = run_command({"env", "-C", folder.path(""), "CUDA_VISIBLE_DEVICES=",
                                    bundle + "/build/shardcheck", "run", mlp, "--backend", "cuda"});
  BOOST_TEST(real.status == 3);
  CHECK_CONTAINS(real.out, "there is no");
}

BOOST_AUTO_TEST_CASE(the_script_for_a_gpu_machine_reports_a_pass_a_fault_and_no_gpu) {
  const std::string report = folder.path("report.txt");
  std::string python = "no-python";
  const auto script = [&](const std::string& variable) {
    return run_command({"env", "TMPDIR=" + folder.path(""), "SHARDCHECK_DOUBLE_GPUS=1", variable,
                        "scripts/gpu-check", "--program", build_path("tests/shardcheck_double"),
                        "--python", python, "--report", report, "--bytes", "4KiB", "--ranks", "2",
                        mlp});
  };
  BOOST_TEST(script("SHARDCHECK_PLANT=").status == 0);
  const std::string passing = read_file(report, SIZE_MAX);
  size_t place = 0;
  for (const char* words : {"conform on one rank: passed", "--quick on two ranks: passed",
                            "tp=2: passed", "virtual GPU: skipped", "mlp.yaml: passed",
                            "conform: passed", "verdict: passed (skipped: scripts"}) {
    place = passing.find(words, place);
    BOOST_TEST_REQUIRE(place != std::string::npos, words + (" is not next in " + passing));
  }
  // Where two ranks fail, the scripts run on one. This stand-in for Python shows its arguments.
  python = folder.write("python", "#!/bin/sh\necho FAIL \"$@\"\nexit 1\n");
  std::filesystem::permissions(python, std::filesystem::perms::owner_all);
  BOOST_TEST(script("SHARDCHECK_PLANT=error@1").status == 1);
  for (const char* words :
       {"rank 1 failed", "tp=1: passed", "virtual GPU: FAILED", "gpu-compare.py --ranks 1"})
    CHECK_CONTAINS(read_file(report, SIZE_MAX), words);
  BOOST_TEST(script("SHARDCHECK_DOUBLE_GPUS=0").status == 3);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace shardcheck::testing
