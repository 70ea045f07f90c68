#include <boost/test/unit_test.hpp>
#include <filesystem>

#include "tests/support/program.hpp"
#include "tests/traces/jobs.hpp"

using namespace shardcheck;
using namespace shardcheck::testing;
using namespace std::string_literals;

namespace {

// Each step is a call over tp, one over dp and one over the world.
EntriesOfRank steps(int count, const std::string& library = "nccl") {
  const std::string state = library == "gloo" ? "retired" : "completed";
  EntriesOfRank job;
  for (int rank = 0; rank < 4; ++rank) {
    for (int step = 1; step <= count; ++step) {
      job[rank].push_back({.group = tp_of(rank),
                           .sequence = step,
                           .name = library + ":all_gather",
                           .state = state,
                           .input = 8,
                           .output = 16});
      job[rank].push_back({.group = dp_of(rank),
                           .sequence = step,
                           .name = library + ":all_reduce",
                           .state = state,
                           .input = 512});
      job[rank].push_back({"0", step, library + ":all_reduce", state, 1});
    }
  }
  return job;
}

// Keeps a rank's first `count` entries, the last of them in `state`.
void stop(EntriesOfRank& job, int rank, size_t count, const std::string& state) {
  job[rank].resize(count);
  job[rank].back().state = state;
}

Result trace_wrapped(const EntriesOfRank& job, const std::vector<size_t>& dropped,
                     const Groups& groups = two_by_two(), bool only_active = false) {
  std::map<std::string, std::string> files;
  for (const auto& [rank, own] : job)
    files[text("rank_{}", rank)] = dump_json(rank, own, groups, dropped[rank], only_active);
  return trace_files(files);
}

const Groups trio{{"0", {0, 1, 2}}, {"1", {1, 2}}};

// In each step, three stages pass a tensor on in batches of one, and then all reduce and broadcast.
// PyTorch 2.4 numbers the batches as collectives.
EntriesOfRank pipeline(int count, bool is_version_2_4 = false) {
  EntriesOfRank job;
  for (int rank = 0; rank < 3; ++rank) {
    int64_t collectives = 0;
    int64_t transfers = 0;
    const auto add_batch = [&](const std::string& name) {
      ++(is_version_2_4 ? collectives : transfers);
      job[rank].push_back({"0", collectives, name, "scheduled", 64, 64, "Float", transfers});
      job[rank].push_back({"0", collectives, "nccl:coalesced", "completed", 0, 0, "", transfers});
    };
    for (int step = 0; step < count; ++step) {
      if (rank > 0) add_batch(text("nccl:recv {}<-{}", rank, rank - 1));
      if (rank < 2) add_batch(text("nccl:send {}->{}", rank, rank + 1));
      for (const char* name : {"nccl:broadcast", "nccl:all_reduce"})
        job[rank].push_back({"0", ++collectives, name, "completed", 8, 8, "Float", transfers});
    }
  }
  return job;
}

// `idle` never makes the last call, in which the others wait.
EntriesOfRank deserted_by(int idle, EntriesOfRank job) {
  job[idle].pop_back();
  for (auto& [rank, entries] : job) {
    if (rank != idle) entries.back().state = "scheduled";
  }
  return job;
}

// pickle.dumps(dump, protocol=2) of a dump with one entry, made at train.py:40 beneath PyTorch.
std::string pickled(char count) {
  return "\x80\x02}q\x00X\x07\x00\x00\x00"
         "entriesq\x01]q\x02}q\x03(X\x11\x00\x00\x00"
         "collective_seq_idq\x04K\x01X\x0e\x00\x00\x00profiling_nameq\x05X\x0f\x00\x00\x00"
         "nccl:all_reduceq\x06X\x05\x00\x00\x00stateq\x07X\t\x00\x00\x00"
         "completedq\x08X\x0b\x00\x00\x00"
         "duration_msq\tG?\xf8\x00\x00\x00\x00\x00\x00X\x0f\x00\x00\x00time_created_nsq\n"
         "\x8a\x06\x00\x00\x00\x00\x00\x01X\x06\x00\x00\x00"
         "framesq\x0b]q\x0c(}q\r(X\x08\x00\x00\x00"
         "filenameq\x0eX\r\x00\x00\x00/e/torch/d.pyq\x0fX\x04\x00\x00\x00lineq\x10M,\x01u}q\x11("
         "h\x0eX\x08\x00\x00\x00train.pyq\x12h\x10K(ueX\x0b\x00\x00\x00input_sizesq\x13]q\x14]q\x15K"s +
         count + "aauas.";
}

}  // namespace

BOOST_AUTO_TEST_SUITE(dumps)

BOOST_AUTO_TEST_CASE(a_healthy_job_passes_wherever_its_buffers_wrap) {
  CHECK_VERDICT(trace_dumps(steps(3)), "pass");
  for (const Groups& groups : {two_by_two(), Groups{}}) {
    CHECK_VERDICT(trace_wrapped(steps(4, "gloo"), {1, 5, 8, 0}, groups), "pass");
    CHECK_VERDICT(trace_wrapped(steps(4, "gloo"), {11, 3, 11, 7}, groups), "pass");
  }
}

BOOST_AUTO_TEST_CASE(a_mismatch_blames_the_minority_whichever_rank_that_is) {
  for (int odd = 0; odd < 4; ++odd) {
    for (const Entry& wrong : {Entry{"0", 2, "nccl:broadcast", "completed", 1},
                               Entry{"0", 2, "nccl:all_reduce", "completed", 2},
                               Entry{"0", 2, "nccl:all_reduce", "completed", 1, 1, "Int"}}) {
      EntriesOfRank job = steps(3);
      job[odd][5] = wrong;
      CHECK_VERDICT(trace_wrapped(job, {1, 2, 3, 4}), text("mismatch {}", odd));
    }
  }
}

BOOST_AUTO_TEST_CASE(a_tie_blames_nobody) {
  EntriesOfRank job = steps(2);
  job[3][4].input = 500;
  CHECK_VERDICT(trace_dumps(job), "mismatch");
}

BOOST_AUTO_TEST_CASE(all_to_all_may_have_unequal_sizes_that_add_up) {
  EntriesOfRank job{{0, {{"0", 1, "nccl:all_to_all", "completed", 10, 4}}},
                    {1, {{"0", 1, "nccl:all_to_all", "completed", 6, 12}}}};
  CHECK_VERDICT(trace_dumps(job, pair), "pass");
  job[1][0].output = 11;
  CHECK_VERDICT(trace_dumps(job, pair), "mismatch");
}

BOOST_AUTO_TEST_CASE(waits_are_followed_across_groups_to_the_rank_that_stopped) {
  for (const auto& [library, state] :
       {std::pair("nccl", "scheduled"), {"gloo", "scheduled"}, {"gloo", "retired"}}) {
    EntriesOfRank job = steps(3, library);
    job[3].resize(6);
    stop(job, 2, 7, state);
    stop(job, 0, 8, state);
    stop(job, 1, 8, state);
    CHECK_VERDICT(trace_dumps(job), "hang 3");
    CHECK_VERDICT(trace_wrapped(job, {2, 1, 3, 2}), "hang 3");
    CHECK_VERDICT(trace_dumps(job, {}), "hang 3");
    job.erase(3);
    CHECK_VERDICT(trace_dumps(job), "hang 3");
    CHECK_VERDICT(trace_dumps(job, {}), "hang 3");
  }
}

BOOST_AUTO_TEST_CASE(groups_with_one_caller_show_that_the_last_rank_left_no_dump) {
  EntriesOfRank job = steps(3, "gloo");
  job.erase(3);
  for (auto& [rank, entries] : job) {
    entries.resize(rank == 2 ? 7 : 8);
    for (Entry& entry : entries)
      std::tie(entry.name, entry.output) = std::pair("gloo:all_reduce", -1);
  }
  CHECK_VERDICT(trace_dumps(job, {}), "hang 3");
}

BOOST_AUTO_TEST_CASE(a_rank_that_skipped_a_call_is_found_in_the_cycle_that_follows) {
  EntriesOfRank job = steps(4, "gloo");
  job[2].erase(job[2].begin() + 9);
  job[3].resize(10);
  job[1].resize(11);
  CHECK_VERDICT(trace_dumps(job), "hang 2");
}

BOOST_AUTO_TEST_CASE(a_call_that_gloo_has_yet_to_retire_on_one_rank_is_no_wait) {
  EntriesOfRank job = steps(3, "gloo");
  job[2].back().state = job[3].back().state = "scheduled";
  CHECK_VERDICT(trace_dumps(job), "pass");
  EntriesOfRank rooted = job;
  for (auto& [rank, entries] : rooted) entries.back().name = "gloo:broadcast";
  CHECK_VERDICT(trace_dumps(rooted), "inconclusive");
  job[2].push_back({"2", 4, "gloo:all_gather", "scheduled", 8, 16});
  CHECK_VERDICT(trace_dumps(job), "hang 3");
}

BOOST_AUTO_TEST_CASE(a_call_that_one_rank_alone_makes_is_its_fault) {
  EntriesOfRank job = steps(2);
  job[1].push_back({"0", 3, "nccl:all_reduce", "scheduled"});
  CHECK_VERDICT(trace_dumps(job), "hang 1");
}

BOOST_AUTO_TEST_CASE(calls_that_all_ranks_have_queued_in_opposite_orders_are_a_cycle) {
  for (const int count : {1, 3}) {
    EntriesOfRank job = steps(count);
    const size_t last_step = 3 * size_t(count - 1);
    for (auto& [rank, entries] : job) {
      for (size_t i = last_step; i < entries.size(); ++i) entries[i].state = "scheduled";
      if (rank == 1 || rank == 2) std::swap(entries[last_step], entries[last_step + 1]);
    }
    const Result result = trace_dumps(job);
    CHECK_CONTAINS(words_of(result), "0 -> 1 -> 3 -> 2 -> 0");
    // Only earlier steps can show which order is the odd one.
    CHECK_VERDICT(result, count == 1 ? "hang 0 1 2 3" : "hang 1 2");
  }
}

BOOST_AUTO_TEST_CASE(a_call_that_all_have_made_blames_only_a_rank_that_never_started_it) {
  EntriesOfRank job = steps(2);
  for (int rank = 0; rank < 4; ++rank) stop(job, rank, 6, "retired");
  CHECK_VERDICT(trace_dumps(job), "hang");
  for (int rank = 0; rank < 4; ++rank) stop(job, rank, 6, rank == 2 ? "scheduled" : "started");
  CHECK_VERDICT(trace_dumps(job), "hang 2");
}

BOOST_AUTO_TEST_CASE(too_little_evidence_is_inconclusive_and_says_what_to_collect) {
  for (const int absent : {1, 3}) {
    EntriesOfRank job = steps(3, "gloo");
    job.erase(absent);
    CHECK_VERDICT(trace_dumps(job), "inconclusive");
    CHECK_VERDICT(trace_dumps(job, {}), "inconclusive");
    CHECK_CONTAINS(words_of(trace_dumps(job)), "TORCH_FR_BUFFER_SIZE");
    CHECK_CONTAINS(words_of(trace_dumps(job)), "TORCH_NCCL_TRACE_BUFFER_SIZE");
  }
  EntriesOfRank older = steps(3);
  older[2].resize(6);
  CHECK_VERDICT(trace_dumps(older), "inconclusive");
  EntriesOfRank under_way = steps(3);
  stop(under_way, 0, 9, "started");
  CHECK_VERDICT(trace_dumps(under_way), "inconclusive");
  CHECK_VERDICT(trace_dumps({{0, under_way[0]}}), "inconclusive");
  CHECK_VERDICT(trace_dumps({{0, {}}, {1, {}}}, pair), "inconclusive");
}

BOOST_AUTO_TEST_CASE(split_groups_that_share_a_name_are_kept_apart) {
  EntriesOfRank job;
  for (int rank = 0; rank < 4; ++rank)
    job[rank] = {{"s", 1, "nccl:all_reduce", "completed", rank < 2 ? 5 : 7}};
  CHECK_VERDICT(trace_dumps(job, {{"s#a", {0, 1}}, {"s#b", {2, 3}}}), "pass");
}

BOOST_AUTO_TEST_CASE(a_batch_of_transfers_has_the_state_of_its_last_entry) {
  const auto ring = [](const std::string& state, int64_t received) {
    EntriesOfRank job;
    for (const int rank : {0, 1}) {
      job[rank] = {transfer(text("send {}->{}", rank, 1 - rank), "scheduled", 1),
                   transfer(text("recv {}<-{}", rank, 1 - rank), "scheduled", 1, received),
                   transfer("coalesced", state, 1, 0)};
    }
    return job;
  };
  CHECK_VERDICT(trace_dumps(ring("completed", 64), pair), "pass");
  CHECK_VERDICT(trace_dumps(ring("completed", 32), pair), "mismatch");
  EntriesOfRank alone = ring("retired", 64);
  alone[1].clear();
  CHECK_VERDICT(trace_dumps(alone, pair), "hang 1");
}

BOOST_AUTO_TEST_CASE(two_ranks_that_both_send_first_wait_for_each_other) {
  EntriesOfRank job;
  for (const int rank : {0, 1}) {
    job[rank] = {transfer(text("send {}->{}", rank, 1 - rank), "scheduled", 1),
                 transfer(text("recv {}<-{}", rank, 1 - rank), "scheduled", 2)};
  }
  CHECK_VERDICT(trace_dumps(job, pair), "hang 0 1");
}

BOOST_AUTO_TEST_CASE(transfers_in_wrapped_buffers_are_not_paired_by_their_place) {
  EntriesOfRank job;
  for (int i = 1; i <= 4; ++i) {
    job[0].push_back(transfer("send 0->1", "completed", i, i));
    job[1].push_back(transfer("recv 1<-0", "completed", i, i));
  }
  for (auto& [rank, entries] : job) entries.push_back({"0", 1});
  CHECK_VERDICT(trace_wrapped(job, {1, 2}, pair), "pass");
  job[1].push_back(transfer("recv 1<-0", "scheduled", 5));
  CHECK_VERDICT(trace_wrapped(job, {1, 2}, pair), "hang 0");
}

BOOST_AUTO_TEST_CASE(coalesced_collectives_are_one_call) {
  const auto batch = [](int64_t second) {
    return std::vector<Entry>{{"0", 1, "nccl:_broadcast_oop", "scheduled", 3},
                              {"0", 1, "nccl:_broadcast_oop", "scheduled", second},
                              {"0", 1, "nccl:coalesced", "completed", 0},
                              {"0", 2}};
  };
  CHECK_VERDICT(trace_dumps({{0, batch(5)}, {1, batch(5)}}, pair), "pass");
  CHECK_VERDICT(trace_wrapped({{0, batch(5)}, {1, batch(5)}}, {0, 1}, pair), "pass");
  CHECK_VERDICT(trace_dumps({{0, batch(5)}, {1, batch(6)}}, pair), "mismatch");
}

BOOST_AUTO_TEST_CASE(the_tensors_of_a_coalesced_call_must_agree_one_by_one) {
  const auto job = [](int64_t first, int64_t second, const std::string& second_dtype) {
    Entry usual{"0", 1, "nccl:allreduce_coalesced", "completed", 3};
    Entry odd = usual;
    usual.more_tensors = {{5, "Float"}};
    odd.input = first;
    odd.more_tensors = {{second, second_dtype}};
    return trace_dumps({{0, {usual}}, {1, {odd}}, {2, {usual}}}, trio);
  };
  CHECK_VERDICT(job(3, 5, "Float"), "pass");
  CHECK_VERDICT(job(5, 3, "Float"), "mismatch 1");
  CHECK_VERDICT(job(3, 5, "Half"), "mismatch 1");
  CHECK_CONTAINS(words_of(job(3, 5, "Half")), "rank 1 calls all_reduce of 5 float16");

  const auto uneven_gather = [](int64_t first) {
    return std::vector<Entry>{{"0", 1, "nccl:_broadcast_oop", "scheduled", first},
                              {"0", 1, "nccl:_broadcast_oop", "scheduled", 8 - first},
                              {"0", 1, "nccl:coalesced", "completed", 0}};
  };
  CHECK_VERDICT(trace_dumps({{0, uneven_gather(3)}, {1, uneven_gather(5)}}, pair), "mismatch");
}

BOOST_AUTO_TEST_CASE(an_all_to_all_of_lists_is_checked_pair_by_pair) {
  // Rank 0 sends 5 to rank 1. Each keeps or expects `output` from rank 0.
  const auto job = [](int64_t kept, int64_t expected) {
    return trace_dumps(
        {{0, {{"0", 1, "nccl:all_to_all", "completed", 3, kept, "Float", 0, {{5, "Float"}}}}},
         {1, {{"0", 1, "nccl:all_to_all", "completed", 5, expected, "Float", 0, {{7, "Float"}}}}}},
        pair);
  };
  CHECK_VERDICT(job(3, 5), "pass");
  CHECK_VERDICT(job(4, 4), "mismatch");
}

BOOST_AUTO_TEST_CASE(a_transfer_with_oneself_needs_its_other_half_in_the_same_batch) {
  const auto job = [](std::vector<Entry> own) {
    own.insert(own.begin(), {"0", 1});
    return trace_dumps({{0, {{"0", 1}}}, {1, own}}, pair);
  };
  const Entry send = transfer("send 1->1", "scheduled", 1);
  const Entry closing = transfer("coalesced", "completed", 1, 0);
  CHECK_VERDICT(job({send, transfer("recv 1<-1", "scheduled", 1), closing}), "pass");
  CHECK_VERDICT(job({send, transfer("recv 1<-1", "scheduled", 1, 32), closing}), "mismatch");
  CHECK_VERDICT(job({transfer("recv 1<-1", "scheduled", 1)}), "hang 1");
  CHECK_VERDICT(job({send, transfer("recv 1<-1", "scheduled", 2)}), "hang 1");
}

BOOST_AUTO_TEST_CASE(dumps_of_only_active_entries_blame_the_rank_that_whole_ones_do) {
  for (const int count : {1, 3}) {
    for (int idle = 0; idle < 3; ++idle) {
      for (const bool only_active : {false, true}) {
        CHECK_VERDICT(
            trace_wrapped(deserted_by(idle, pipeline(count)), {0, 0, 0}, trio, only_active),
            text("hang {}", idle));
      }
    }
    const Result healthy = trace_wrapped(pipeline(count), {0, 0, 0}, trio, true);
    CHECK_VERDICT(healthy, "inconclusive");
    CHECK_CONTAINS(words_of(healthy), "TORCH_INCLUDE_ONLY_ACTIVE");
  }
  // A lone transfer is in such a dump only while it is unfinished.
  const EntriesOfRank lone{
      {0, {transfer("send 0->1", "completed", 1)}},
      {1, {transfer("recv 1<-0", "completed", 1), transfer("recv 1<-0", "scheduled", 2)}}};
  CHECK_VERDICT(trace_wrapped(lone, {0, 0}, pair, true), "hang 0");
  // So is a batch that has not completed, with its closing entry.
  EntriesOfRank stuck = pipeline(3);
  stuck[0].resize(8);
  stop(stuck, 1, 14, "scheduled");
  stop(stuck, 2, 10, "scheduled");
  CHECK_VERDICT(trace_wrapped(stuck, {0, 0, 0}, trio, true), "hang 0");
}

BOOST_AUTO_TEST_CASE(a_groups_status_tells_overtaken_transfers_from_those_of_completed_batches) {
  // Rank 1 shows three receives, between which some entry has completed.
  const auto job = [](int completed) {
    const std::string receive =
        R"({{"record_id": {}, "pg_id": 0, "collective_seq_id": 0, "p2p_seq_id": {}, )"
        R"("profiling_name": "nccl:recv 1<-0", "state": "scheduled"}})";
    const std::string dump = text(
        R"({{"entries": [{}, {}, {}], "pg_config": {{"0": {{"ranks": "[0, 1]"}}}}, "pg_status": )"
        R"({{"0": {{"last_enqueued_collective": "7", "last_completed_collective": "{}"}}}}}})",
        text(receive, 10, 5), text(receive, 12, 6), text(receive, 14, 7), completed);
    return trace_files({{"rank_0", dump_json(0, {}, pair)}, {"rank_1", dump}});
  };
  CHECK_VERDICT(job(4), "hang 0");
  CHECK_VERDICT(job(7), "inconclusive");
}

BOOST_AUTO_TEST_CASE(small_sends_may_finish_before_their_receives_in_a_wrapped_buffer) {
  // Rank 0 sends some headers and then a tensor. Rank 1 waits for rank 2 before it receives them.
  for (const int headers : {1, 2}) {
    EntriesOfRank job;
    int64_t number = 0;
    for (int step = 1; step <= 3; ++step) {
      const std::string state = step < 3 ? "completed" : "scheduled";
      job[1].push_back({"1", step, "nccl:all_reduce", state});
      if (step < 3) job[2].push_back({"1", step});
      for (int i = 1; i <= headers + 1; ++i) {
        const bool is_header = i <= headers;
        const int64_t count = is_header ? i : 1 << 24;
        job[0].push_back(transfer("send 0->1", is_header ? "completed" : state, ++number, count));
        job[1].push_back(transfer("recv 1<-0", state, number, count));
      }
    }
    for (size_t dropped = 0; dropped < 4; ++dropped)
      CHECK_VERDICT(trace_wrapped(job, {dropped, 3 - dropped, 0}, trio), "hang 2");
  }
}

BOOST_AUTO_TEST_CASE(a_wrapped_channel_still_shows_transfers_that_disagree) {
  const auto job = [](const std::string& state) {
    EntriesOfRank entries;
    for (int i = 1; i <= 4; ++i) {
      entries[0].push_back(transfer("send 0->1", i < 4 ? "completed" : state, i, i < 4 ? 64 : 32));
      entries[1].push_back(transfer("recv 1<-0", i < 4 ? "completed" : state, i));
    }
    return trace_wrapped(entries, {1, 2}, pair);
  };
  CHECK_VERDICT(job("scheduled"), "mismatch");
  CHECK_VERDICT(job("completed"), "inconclusive");
}

BOOST_AUTO_TEST_CASE(batches_that_take_the_numbers_of_collectives_change_nothing) {
  for (size_t dropped = 0; dropped < 8; ++dropped) {
    const std::vector<size_t> each{dropped, 2 * dropped, dropped / 2};
    CHECK_VERDICT(trace_wrapped(pipeline(4, true), each, trio), "pass");
    CHECK_VERDICT(trace_wrapped(deserted_by(1, pipeline(4, true)), each, trio), "hang 1");
  }
  EntriesOfRank odd = pipeline(4, true);
  odd[2].back().input = 9;
  CHECK_VERDICT(trace_wrapped(odd, {0, 0, 0}, trio), "mismatch 2");
  CHECK_VERDICT(trace_wrapped(odd, {4, 6, 4}, trio), "inconclusive");
}

BOOST_AUTO_TEST_CASE(a_file_that_is_named_as_a_dump_and_is_none_is_never_passed_over) {
  // gloo lists no members, so only the file shows that there is a rank 2.
  const auto dump = [](int rank) {
    return dump_json(rank, {{"0", 1, "gloo:all_reduce", "retired"}}, {});
  };
  const auto with = [&](const std::string& name, const std::string& bytes) {
    const ScratchFolder folder;
    folder.write("rank_0.json", dump(0));
    folder.write("rank_1.json", dump(1));
    folder.write(name, bytes);
    return run_program({"trace", folder.path("")});
  };
  for (const std::string& bytes :
       {""s, "\n"s, "{}"s, R"({"error": 1})"s, "No space left\n"s, std::string(9, '\0')}) {
    const Outcome outcome = with("rank_2.json", bytes);
    BOOST_TEST(outcome.status == 3);
    CHECK_CONTAINS(outcome.out + outcome.err, "rank_2.json");
  }
  BOOST_TEST(with("more.gz", "\x1f\x8b\x08\x00"s).status == 3);
  BOOST_TEST(with("notes_2.txt", "").status == 0);
  BOOST_TEST(with("rank_2.json", "\xef\xbb\xbf" + dump(2)).status == 0);
  const std::string odd = dump_json(2, {{"0", 1, "gloo:broadcast", "retired"}}, {});
  BOOST_TEST(with("rank_2.json", "\xef\xbb\xbf" + odd).status == 1);
}

BOOST_AUTO_TEST_CASE(links_in_a_folder_are_followed_once) {
  const ScratchFolder folder;
  const ScratchFolder other;
  folder.write("rank_0", dump_json(0, {{"0", 1}}, pair));
  other.write("rank_1", dump_json(1, {{"0", 1}}, pair));
  std::filesystem::create_directory_symlink(other.path(""), folder.path("node1"));
  std::filesystem::create_directory_symlink(folder.path(""), other.path("back"));
  BOOST_TEST(run_program({"trace", folder.path("")}).status == 0);
  std::filesystem::create_directory_symlink(other.path("gone"), folder.path("node2"));
  BOOST_TEST(run_program({"trace", folder.path("")}).status == 3);
}

BOOST_AUTO_TEST_CASE(a_pickle_gives_the_users_line) {
  const Result result =
      trace_files({{"t_0", pickled(64)}, {"t_1", pickled(48)}, {"t_2.pkl", pickled(64)}});
  CHECK_VERDICT(result, "mismatch 1");
  CHECK_CONTAINS(words_of(result), "rank 1 calls all_reduce of 48 elements (train.py:40)");
}

BOOST_AUTO_TEST_CASE(a_damaged_dump_is_refused_with_its_name_and_cause) {
  const std::string json = dump_json(0, {{"0", 1}}, pair);
  const std::vector<std::pair<std::string, std::string>> causes{
      {"\x80\x02"
       "cbuiltins\nprint\n.",
       "more than plain data"},
      {pickled(64).substr(0, 90), "cut short"},
      {"\x80\x02h\x05.", "never gave"},
      {"\x80\x02]q\x00h\x00"
       "a."s,
       "entry 0"},
      {json.substr(0, 100), "line 1"},
      {R"({"entries": [{"collective_seq_id": "one"}]})",
       "`collective_seq_id` is not a whole number"},
      {R"({"version": "3.0", "entries": []})", "newer"},
      {R"({"loss": 3})", "no Flight Recorder dump"},
      {"\x1f\x8b\x08\x00"s, "compressed"}};
  for (const auto& [bytes, cause] : causes) {
    const Result result = trace_files({{"dump_0", bytes}});
    CHECK_VERDICT(result, "error");
    CHECK_CONTAINS(words_of(result), "dump_0");
    CHECK_CONTAINS(words_of(result), cause);
  }
  CHECK_CONTAINS(words_of(trace_files({{"dump", json}})), "last number in its name");
  CHECK_CONTAINS(words_of(trace_files({{"a_0", json}, {"b_0", json}})), "both dumps of rank 0");
  CHECK_CONTAINS(words_of(trace_files({{"a_5", json}})), "has no such rank");
}

BOOST_AUTO_TEST_CASE(the_program_reads_a_folder_and_exits_with_the_verdict) {
  const ScratchFolder folder;
  folder.write("config.json", R"({"lr": 0.1})");
  folder.write("rank_0", dump_json(0, {{"0", 1}}, pair));
  BOOST_TEST(run_program({"trace", folder.path("")}).status == 3);
  folder.write("rank_1", dump_json(1, {{"0", 1}}, pair));
  BOOST_TEST(run_program({"trace", folder.path("")}).status == 0);
  folder.write("rank_1", dump_json(1, {{"0", 1, "nccl:broadcast"}}, pair));
  const Outcome outcome = run_program({"trace", folder.path(""), "--json", "-"});
  BOOST_TEST(outcome.status == 1);
  CHECK_CONTAINS(outcome.out, R"("kind":"mismatch")");
  BOOST_TEST(run_program({"trace", folder.path("none")}).status == 2);
}

BOOST_AUTO_TEST_SUITE_END()
