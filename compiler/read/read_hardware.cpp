#include <cmath>

#include "compiler/read/reader.hpp"
#include "compiler/syntax/document.hpp"
#include "compiler/syntax/limits.hpp"
#include "core/base/error.hpp"

namespace shardcheck {
namespace {

// "NVIDIA H100" is `h100`.
std::string gpu_named(Yaml value) {
  value.text = lower_case(word_of(value));
  if (constexpr std::string_view maker = "nvidia "; value.text.starts_with(maker))
    value.text.erase(0, maker.size());
  return built_in_gpus()[choice_of(value, built_in_gpus())];
}

double above_zero(const Yaml& value, double read) {
  if (read > 0 && std::isfinite(read)) return read;
  throw InputError(value.location, text("`{}` must be above 0, not {}", value.key, value));
}

double share_of(const Yaml& value, const ValueReader& reader) {
  const double share = reader.quantity(value, {{"%", 0.01}});
  if (share >= 0 && share <= 1) return share;
  throw InputError(value.location, text("`{}` is a share from 0 to 1, not {}", value.key, value),
                   "write 65% as 0.65");
}

double efficiency_of(const Yaml& value, const ValueReader& reader) {
  return above_zero(value, share_of(value, reader));
}

// Networks are sold in bits, and `Gb` taken for `GB` would be eight times wrong.
double bytes_a_second(Yaml value, const ValueReader& reader) {
  value.text = word_of(value);
  for (const std::string_view suffix : {"/s", "ps"}) {
    if (value.text.ends_with(suffix)) value.text.resize(value.text.size() - suffix.size());
  }
  if (lower_case(value.text).ends_with("bit")) {
    value.text.resize(value.text.size() - 2);
    return above_zero(value, reader.bytes(value) / 8);
  }
  const bool in_bits =
      value.text.ends_with("Mb") || value.text.ends_with("Gb") || value.text.ends_with("Tb");
  return above_zero(value, reader.bytes(value) / (in_bits ? 8 : 1));
}

double flops_a_second(const Yaml& value, const ValueReader& reader) {
  return above_zero(
      value,
      reader.quantity(
          value,
          {{"tflops", 1e12}, {"tflop/s", 1e12}, {"t", 1e12}, {"pflops", 1e15}, {"pflop/s", 1e15}}));
}

void read_flops(const Yaml& value, const ValueReader& reader, Hardware& hardware) {
  if (value.is_scalar()) {
    for (const DType type : {DType::float64, DType::float32, DType::bfloat16, DType::float16})
      hardware.flops[type] = flops_a_second(value, reader);
    return;
  }
  for (const Yaml& entry : entries_of(value)) {
    const std::optional<DType> type = parse_dtype(entry.key);
    hardware.flops[type && is_float8(*type) ? *type : floating_type_of(key_as_value(entry))] =
        flops_a_second(entry, reader);
  }
}

Link read_link(const Yaml& map, const ValueReader& reader) {
  check_keys(map, {"ranks", "bandwidth", "latency", "efficiency"});
  const Yaml* ranks = map.find("ranks");
  Link link = default_link(ranks ? std::optional(int(reader.integer(*ranks, 1, limits::ranks)))
                                 : std::nullopt);
  link.bandwidth = bytes_a_second(required(map, "bandwidth"), reader);
  if (const Yaml* latency = map.find("latency")) link.latency = reader.seconds(*latency);
  if (const Yaml* share = map.find("efficiency")) link.efficiency = efficiency_of(*share, reader);
  return link;
}

std::vector<Link> read_links(const Yaml& list, const ValueReader& reader) {
  std::vector<Link> links;
  for (const Yaml& item : one_or_many(list)) {
    const Link link = read_link(item, reader);
    if (!links.empty() && link.ranks.value_or(INT32_MAX) <= links.back().ranks.value_or(INT32_MAX))
      throw InputError(item.location, "each link must join more ranks than the one before it",
                       "list the innermost first; only the last may leave out `ranks`");
    links.push_back(link);
  }
  return links;
}

void require_link_for_mesh(const Hardware& hardware, const Location& location, const Mesh& mesh) {
  const int joined = hardware.links.empty() ? 1 : hardware.links.back().ranks.value_or(INT32_MAX);
  if (joined >= mesh.rank_count()) return;
  throw InputError(location,
                   text("no link of `hardware` joins the mesh's {} ranks", mesh.rank_count()),
                   "end `links` with one that has no `ranks`, such as {bandwidth: 50GB}");
}

}  // namespace

Hardware read_hardware(Yaml map, const ValueReader& reader) {
  spell_out_shorthand(map);
  check_keys(map, {"gpu", "memory", "flops", "bandwidth", "links", "efficiency",
                   "attention_efficiency", "launch", "slack", "context", "buffers"});
  const Yaml* gpu = map.find("gpu");
  Hardware hardware = gpu ? built_in_hardware(gpu_named(*gpu)) : default_hardware();
  hardware.location = map.key_location;
  for (const char* key : {"memory", "flops", "bandwidth"}) {
    if (gpu || map.find(key)) continue;
    throw InputError(map.key_location, text("`hardware` needs the key `{}`", key),
                     "or start from a built-in device, as with `gpu: h100`");
  }
  for (const Yaml& value : map.items) {
    const std::string& key = value.key;
    if (key == "memory") hardware.memory = above_zero(value, reader.bytes(value));
    if (key == "flops") read_flops(value, reader, hardware);
    if (key == "bandwidth") hardware.bandwidth = bytes_a_second(value, reader);
    if (key == "links") hardware.links = read_links(value, reader);
    if (key == "efficiency") hardware.efficiency = efficiency_of(value, reader);
    if (key == "attention_efficiency") hardware.attention_efficiency = efficiency_of(value, reader);
    if (key == "launch") hardware.launch = reader.seconds(value);
    if (key == "slack") hardware.slack = share_of(value, reader);
    if (key == "context") hardware.context = reader.bytes(value);
    if (key == "buffers") hardware.buffers = reader.bytes(value);
  }
  const Yaml* links = map.find("links");
  require_link_for_mesh(hardware, (links ? *links : map).key_location, reader.spec().mesh);
  return hardware;
}

}  // namespace shardcheck
