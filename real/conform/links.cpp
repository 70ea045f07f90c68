#include "real/conform/links.hpp"

#include "core/base/text.hpp"

namespace shardcheck::real {
namespace {

constexpr std::string_view links_header = "# The links that `shardcheck conform` measured.";

bool is_links_file(const std::string& path) {
  return start_of_file(path, links_header.size()) == links_header;
}

}  // namespace

const OutputFormat links_file_format{"a file of links", is_links_file};

std::string links_file(const std::vector<PairSpeed>& large, const std::vector<PairSpeed>& small,
                       double small_bytes, int ranks_on_a_machine) {
  std::string out =
      text("{} Include it in a spec that has `hardware`.\nhardware:\n  links:\n", links_header);
  const std::map<bool, double> small_speeds = median_speeds(small);
  // What was measured is what calls reach, so none of it is taken off again.
  for (const auto& [crosses_machines, bandwidth] : median_speeds(large)) {
    out += text("    - {{{}bandwidth: {:.4g}GB, latency: {:.3g}us, efficiency: 1}}\n",
                crosses_machines ? "" : text("ranks: {}, ", ranks_on_a_machine), bandwidth / 1e9,
                1e6 * small_bytes / small_speeds.at(crosses_machines));
  }
  return out;
}

}  // namespace shardcheck::real
