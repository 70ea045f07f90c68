#include "checker/importers/common/user_code.hpp"

#include <algorithm>
#include <array>

namespace shardcheck::traces {

bool is_library_file(std::string_view file) {
  static constexpr std::array<std::string_view, 4> folders{"/torch/", "/site-packages/",
                                                           "/dist-packages/", "/lib/python3"};
  static constexpr std::array<std::string_view, 24> starts{"<",
                                                           "torch/",
                                                           "deepspeed/",
                                                           "accelerate/",
                                                           "transformers/",
                                                           "lightning/",
                                                           "pytorch_lightning/",
                                                           "datasets/",
                                                           "numpy/",
                                                           "ray/",
                                                           "triton/",
                                                           "tqdm/",
                                                           "multiprocessing/",
                                                           "concurrent/",
                                                           "asyncio/",
                                                           "logging/",
                                                           "threading.py",
                                                           "queue.py",
                                                           "selectors.py",
                                                           "socket.py",
                                                           "ssl.py",
                                                           "subprocess.py",
                                                           "contextlib.py",
                                                           "runpy.py"};
  return std::ranges::any_of(starts, [&](auto start) { return file.starts_with(start); }) ||
         std::ranges::any_of(
             folders, [&](auto folder) { return file.find(folder) != std::string_view::npos; });
}

}  // namespace shardcheck::traces
