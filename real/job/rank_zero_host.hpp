#pragma once

#include "real/job/launcher.hpp"

namespace shardcheck::real {

/// The machine that rank 0 is on, as far as the variables of `launcher` show it; else empty.
std::string host_of_rank_zero(const std::string& launcher, const Environment& environment);

/// The first name of a Slurm host list such as `gpu[07-09,12],big1`.
std::string first_slurm_host(const std::string& hosts);

}  // namespace shardcheck::real
