#include <nlohmann/json.hpp>

#include "checker/report/report.hpp"

namespace shardcheck {

std::string printable(std::string_view words) {
  using Json = nlohmann::json;
  const std::string valid =
      Json::parse(Json(words).dump(-1, ' ', false, Json::error_handler_t::replace));
  std::string out;
  for (std::string_view rest = valid; !rest.empty();) {
    const auto first = uint8_t(rest[0]);
    const size_t hidden = (first < ' ' && first != '\n' && first != '\t') || first == 0x7F ? 1
                          : first == 0xC2 && uint8_t(rest[1]) < 0xA0                       ? 2
                          : rest.starts_with("\uFFFE") || rest.starts_with("\uFFFF")       ? 3
                                                                                           : 0;
    out += hidden > 0 ? "\uFFFD" : rest.substr(0, 1);
    rest.remove_prefix(std::max<size_t>(hidden, 1));
  }
  return out;
}

}  // namespace shardcheck
