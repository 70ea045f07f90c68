// Counts what a warm training step of a small Llama takes from the heap, for each instruction run.
// Usage: allocations bench/peers/workloads/llama.yaml
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <new>

#include "checker/values/data_feed.hpp"
#include "compiler/syntax/document.hpp"
#include "compiler/syntax/settings.hpp"
#include "core/base/parallel.hpp"
#include "sim/simulator.hpp"

namespace {

std::atomic<int64_t> allocations = 0;

}  // namespace

void* operator new(size_t bytes) {
  ++allocations;
  if (void* block = std::malloc(bytes == 0 ? 1 : bytes)) return block;
  throw std::bad_alloc();
}

void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t /*bytes*/) noexcept { std::free(block); }

namespace shardcheck {
namespace {

struct Discard final : Sink {
  void observe(int /*probe*/, int /*microbatch*/, int /*rank*/, const Tensor& /*piece*/) override {}
};

double allocations_an_instruction(const Yaml& document, int dp) {
  const Settings small{
      parse_setting("vars={depth: 2, hidden: 16, heads: 4, ffn: 16, vocab: 16, batch: 16, seq: 4}"),
      parse_setting(text("mesh.dp={}", dp))};
  const Compiled compiled = compile(read_spec(with_settings(document, small)));
  EigenSimulator simulator;
  Data data(DataFeed(compiled, simulator, simulator.device()).next());
  const std::unique_ptr<Run> run = simulator.start(compiled.mesh);
  Discard sink;
  for (int step = 0; step < 3; ++step) run->step(data, sink);
  const int64_t before = allocations;
  run->step(data, sink);
  const int64_t made = allocations - before;
  size_t instructions = 0;
  for (const Program& program : compiled.mesh.distinct)
    instructions += program.ranks.size() * (program.schedule.size() - program.setup_length);
  return double(made) / double(instructions);
}

}  // namespace
}  // namespace shardcheck

int main(int argc, char** argv) {
  using namespace shardcheck;
  if (argc != 2) return 2;
  set_thread_count(1);
  const Yaml document = load_document(argv[1]);
  for (const int dp : {1, 2, 16}) {
    std::printf("dp=%d: %.2f allocations for each instruction of each rank\n", dp,
                allocations_an_instruction(document, dp));
  }
}
