#include "real/real_backend.hpp"

#include <set>

#include "core/base/error.hpp"
#include "core/base/parallel.hpp"
#include "core/program/call_log.hpp"
#include "real/job/job.hpp"

namespace shardcheck::real {
namespace {

constexpr int most_started_ranks = 128;

// Each costs a GPU some hundreds of megabytes, so only a few are kept for later specs.
constexpr int most_groups_on_a_rank = 8;

struct Traffic {
  std::set<GroupRanks> groups;
  std::set<GroupRanks> transfers;
};

Traffic traffic_of(const MeshProgram& programs) {
  Traffic traffic;
  for (const Program& program : programs.distinct) {
    std::set<std::tuple<Axes, std::vector<int>, int>> seen;
    for (const Instruction& instruction : program.instructions) {
      const Call* call = instruction.call();
      const bool sends = call && call->kind == Collective::send;
      if (!call || call->kind == Collective::recv ||
          !seen.emplace(call->axes, call->among, sends ? call->peer : -1).second)
        continue;
      for (const int rank : program.ranks) {
        traffic.groups.insert(carrying_group(*call, programs.mesh, rank));
        const int peer = sends ? programs.mesh.member(rank, call->axes, call->peer) : rank;
        if (peer != rank) traffic.transfers.insert({rank, peer});
      }
    }
  }
  return traffic;
}

Unavailable too_few_gpus(int ranks, const std::string& why) {
  return Unavailable{
      text("there are too few GPUs for {} ranks: {}. Use a smaller mesh, or share them with "
           "--share-gpus",
           ranks, why)};
}

class JobRun final : public RealRun {
 public:
  JobRun(RealJob& job, const MeshProgram& programs)
      : job_(job), programs_(programs), logger_(programs) {
    job.set_annotator([this](int rank, RecordedCall& issued) {
      logger_.add_origin(issued, rank);
      issued.step = step_;
    });
  }
  JobRun(const JobRun&) = delete;
  JobRun& operator=(const JobRun&) = delete;
  ~JobRun() override { job_.set_annotator({}); }

  void step(Data& data, Sink& sink) override {
    const int ranks = programs_.mesh.rank_count();
    ++step_;
    calls_.assign(ranks, {});
    seconds_.assign(ranks, {});
    job_.command(
        ranks, text("computing in step {}", int(step_)), [&](int rank) { return feed(rank, data); },
        [&](int rank, Report& report) {
          if (const auto* piece = std::get_if<report::Piece>(&report)) {
            sink.observe(piece->probe, piece->microbatch, rank, piece->values);
          } else if (auto* entered = std::get_if<report::Entered>(&report)) {
            for (RecordedCall& issued : entered->batch) calls_[rank].push_back(std::move(issued));
          } else if (const auto* left = std::get_if<report::Left>(&report)) {
            seconds_[rank].push_back(left->seconds);
          }
        });
    for (std::vector<RecordedCall>& calls : calls_) add_waits(calls);
  }

  const std::vector<RecordedCall>* issued_calls(int rank) const override { return &calls_[rank]; }
  const std::vector<double>& call_seconds(int rank) const override { return seconds_[rank]; }

 private:
  command::Step feed(int rank, Data& data) const {
    const Program& program = programs_.program(rank);
    command::Step step;
    std::set<std::pair<int, Region>> sent;
    for (size_t position = step_ == 0 ? 0 : program.setup_length;
         position < program.schedule.size(); ++position) {
      const auto* feed = std::get_if<action::Feed>(&program.issued(position).action);
      if (!feed) continue;
      const Region region = piece_region(feed->whole, feed->placement, programs_.mesh, rank);
      if (sent.emplace(feed->source, region).second)
        step.pieces.push_back({feed->source, region, data.piece(feed->source, region)});
    }
    return step;
  }

  RealJob& job_;
  const MeshProgram& programs_;
  CallLogger logger_;
  std::atomic<int> step_ = -1;
  std::vector<std::vector<RecordedCall>> calls_;
  std::vector<std::vector<double>> seconds_;
};

}  // namespace

RealBackend::RealBackend(BackendOptions options, std::optional<Launch> launch)
    : options_(std::move(options)), launch_(std::move(launch)) {
  if (launch_) job_ = std::make_unique<RealJob>(*launch_, options_.name, options_.timeout);
}

RealBackend::~RealBackend() = default;

void RealBackend::end(int status) {
  // Self-started ranks have nobody to tell, and mpirun takes any other status for a crash.
  if (job_) job_->end(launch_ ? status : 0);
}

std::string RealBackend::host_of(int rank) const { return job_->host_of(rank); }

void RealBackend::require_job(int ranks) {
  if (why_unavailable_) throw Unavailable(*why_unavailable_);
  if (launch_) {
    if (options_.name == "host" && !launch_->has_mpi) {
      throw InputError(
          text("--backend host runs over MPI, which {} does not set up", launch_->launcher),
          "use mpirun or srun, or no launcher");
    }
    if (ranks > launch_->size) {
      throw Unavailable(text("this needs {} ranks, and {} has started {}", ranks, launch_->launcher,
                             launch_->size));
    }
    if (!job_->is_usable()) throw Unavailable("an earlier fault has ended the launcher's job");
  } else if (ranks > most_started_ranks) {
    throw Unavailable(
        text("this needs {} ranks, and at most {} are started on one machine: use a "
             "launcher, or the simulator",
             ranks, most_started_ranks));
  } else if (!job_ || !job_->is_usable() || job_->size() < ranks) {
    job_.reset();
    hardware_.clear();
    groups_.clear();
    job_ = std::make_unique<RealJob>(own_launch(ranks), options_.name, options_.timeout);
  }
  if (hardware_.empty()) open();
}

void RealBackend::open() {
  std::map<std::string, int> ranks_on;
  for (int rank = 0; rank < job_->size(); ++rank) ++ranks_on[job_->host_of(rank)];
  std::vector<Hardware> hardware(job_->size());
  try {
    job_->command(
        job_->size(), "loading its libraries",
        [&](int rank) {
          const int neighbours = ranks_on[job_->host_of(rank)];
          const int threads =
              options_.threads > 0 ? options_.threads : std::max(1, thread_count() / neighbours);
          return command::Open{.backend = options_.name,
                               .on_one_machine = ranks_on.size() == 1,
                               .neighbours = neighbours,
                               .threads = threads};
        },
        [&](int rank, Report& report) {
          hardware[rank] = std::get<report::Done>(report).hardware;
        });
  } catch (const Unavailable& error) {
    // With one rank, or a launcher's, it would be the same for every later spec.
    if (launch_ || job_->size() == 1) why_unavailable_ = error.what();
    throw;
  }
  hardware_ = std::move(hardware);
  gpu_count_ = hardware_[0].gpu_count;
  // Ranks that share go over TCP, which would leave the GPUs' own links untested.
  has_shared_gpus_ = options_.shares_gpus && first_to_share(job_->size()).has_value();
}

std::optional<std::pair<int, int>> RealBackend::first_to_share(int ranks) const {
  std::map<std::pair<std::string, std::string>, int> users;
  for (int rank = 0; rank < ranks && !hardware_[rank].gpu.empty(); ++rank) {
    const auto [first, is_new] = users.try_emplace({host_of(rank), hardware_[rank].gpu}, rank);
    if (!is_new) return std::pair(first->second, rank);
  }
  return std::nullopt;
}

void RealBackend::require_own_gpus(int ranks) const {
  const std::optional<std::pair<int, int>> sharers = first_to_share(ranks);
  if (!sharers || options_.shares_gpus) return;
  const auto [first, second] = *sharers;
  throw too_few_gpus(
      ranks, text("{} shows {}, so ranks {} and {} would have the same one", host_of(second),
                  counted(hardware_[second].gpu_count, "GPU"), first, second));
}

void RealBackend::describe(int ranks) {
  description_ = text("ran as {} on {}", counted(ranks, "rank"), hardware_[0].description);
  if (has_shared_gpus_) {
    std::set<std::pair<std::string, std::string>> gpus;
    for (int rank = 0; rank < job_->size(); ++rank)
      gpus.emplace(host_of(rank), hardware_[rank].gpu);
    description_ += text(", sharing {}, so by TCP", counted(int64_t(gpus.size()), "GPU"));
  }
  if (ranks < job_->size() && launch_) description_ += text("; {} were idle", job_->size() - ranks);
}

int RealBackend::natural_size() {
  constexpr int usual = 4;
  if (launch_) return launch_->size;
  if (options_.name == "host") return usual;
  require_job(1);
  return gpu_count_ == 1 && options_.shares_gpus ? usual : gpu_count_;
}

std::unique_ptr<RealRun> RealBackend::load(const MeshProgram& program, CallManner manner) {
  const int ranks = program.mesh.rank_count();
  // One rank finds out whether there are GPUs at all, before many are started.
  if (!job_ && options_.name == "cuda") require_job(1);
  if (!launch_ && gpu_count_ > 0 && ranks > gpu_count_ && !options_.shares_gpus)
    throw too_few_gpus(ranks, text("this machine shows {}", counted(gpu_count_, "GPU")));
  require_job(ranks);
  require_own_gpus(ranks);
  describe(ranks);
  const Traffic traffic = traffic_of(program);
  command::Prepare prepare{.shares_gpus = has_shared_gpus_};
  for (const GroupRanks& group : traffic.groups) {
    if (std::ranges::count(groups_, group) == 0) prepare.new_groups.push_back(group);
  }
  groups_.insert(groups_.end(), prepare.new_groups.begin(), prepare.new_groups.end());
  const auto has_first_rank = [](const GroupRanks& group) { return contains(group, 0); };
  if (std::ranges::count_if(groups_, has_first_rank) > most_groups_on_a_rank) {
    const auto is_unused = [&](const GroupRanks& group) { return !traffic.groups.contains(group); };
    std::ranges::copy_if(groups_, std::back_inserter(prepare.old_groups), is_unused);
    std::erase_if(groups_, is_unused);
  }
  std::vector<std::string> tickets(prepare.new_groups.size());
  job_->command(
      job_->size(), "leaving its old groups", [&](int /*rank*/) { return prepare; },
      [&](int rank, Report& report) {
        for (size_t i = 0; i < tickets.size(); ++i) {
          if (prepare.new_groups[i][0] == rank)
            tickets[i] = std::get<report::Done>(report).tickets.at(i);
        }
      });
  job_->command(
      ranks, "joining its groups",
      [&](int rank) {
        return command::Load{.new_groups = prepare.new_groups,
                             .tickets = tickets,
                             .transfers = {traffic.transfers.begin(), traffic.transfers.end()},
                             .mesh = program.mesh,
                             .program = program.program(rank),
                             .manner = manner};
      },
      [](int /*rank*/, Report& /*report*/) {});
  return std::make_unique<JobRun>(*job_, program);
}

}  // namespace shardcheck::real
