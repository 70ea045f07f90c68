#include "real/job/rank_zero_host.hpp"

#include <algorithm>

#include "core/base/text.hpp"

namespace shardcheck::real {
namespace {

// Open MPI 4 gives mpirun's address, as in `123.0;tcp://10.0.0.1,10.1.0.1:4567`.
std::string host_in_uri(const std::string& uri) {
  const size_t scheme = uri.find("tcp://");
  if (scheme == std::string::npos) return {};
  const std::string hosts = uri.substr(scheme + 6);
  for (const std::string& host : split(hosts.substr(0, hosts.find(':')), ',')) {
    if (!host.starts_with("127.")) return host;
  }
  return {};
}

// Open MPI 5 names a job after mpirun's machine and process, as in `prterun-gpu-07-4242@1`.
std::string host_in_namespace(const std::string& name) {
  const size_t first = name.find('-');
  const size_t last = name.rfind('-');
  const bool is_named_so = first != last && name.find('@', last) != std::string::npos;
  return is_named_so ? name.substr(first + 1, last - first - 1) : "";
}

}  // namespace

std::string first_slurm_host(const std::string& hosts) {
  std::string host;
  for (size_t at = 0; at < hosts.size() && hosts[at] != ','; ++at) {
    if (hosts[at] != '[') {
      host += hosts[at];
      continue;
    }
    host += hosts.substr(at + 1, hosts.find_first_of(",-]", at) - at - 1);
    at = std::min(hosts.find(']', at), hosts.size());
  }
  return host;
}

std::string host_of_rank_zero(const std::string& launcher, const Environment& environment) {
  if (launcher == "srun") return first_slurm_host(environment("SLURM_STEP_NODELIST"));
  if (launcher == "paddle") {
    std::string first = environment("PADDLE_TRAINER_ENDPOINTS");
    first = first.empty() ? environment("PADDLE_MASTER") : first.substr(0, first.find(','));
    return first.substr(0, first.rfind(':'));
  }
  std::string host = environment("MASTER_ADDR");
  if (launcher == "torchrun") return host;
  // By default, MPI's launchers put rank 0 where they run, or on an allocation's first machine.
  if (host.empty()) host = host_in_uri(environment("OMPI_MCA_orte_hnp_uri"));
  if (host.empty()) host = first_slurm_host(environment("SLURM_JOB_NODELIST"));
  if (host.empty()) host = host_in_namespace(environment("PMIX_NAMESPACE"));
  return host;
}

}  // namespace shardcheck::real
