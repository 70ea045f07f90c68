#pragma once

#include "real/job/channel.hpp"
#include "real/job/launcher.hpp"
#include "real/job/processes.hpp"

// How the processes of a job come to be, and find each other.
namespace shardcheck::real {

struct Member {
  std::unique_ptr<Channel> channel;
  std::string host;
};

/// Starting processes and libraries takes longer than any one call should.
inline double start_up_seconds(double timeout) { return std::max(timeout, 60.0); }

/// A place for `size` ranks that this process will start.
Launch own_launch(int size);

/// Starts the ranks that are this process's to start, which under a launcher is only rank 0, and
/// waits for all of them to join. Throws Unavailable.
std::vector<Member> gather_ranks(const Launch& launch, const std::string& backend, double timeout,
                                 Children& children);

/// The place of a process that `gather_ranks` has started; nothing in any other process.
std::optional<Launch> started_launch();

/// Joins the job as a rank. Throws Unavailable.
std::unique_ptr<Channel> join_job(const Launch& launch, double timeout);

}  // namespace shardcheck::real
