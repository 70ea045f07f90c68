// A sanitizer brings its own operator new.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)

#include <atomic>
#include <boost/test/unit_test.hpp>
#include <cstdlib>
#include <new>

#include "checker/values/data_feed.hpp"
#include "core/base/parallel.hpp"
#include "sim/simulator.hpp"
#include "tests/support/specs.hpp"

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

namespace shardcheck::testing {
BOOST_AUTO_TEST_SUITE(allocation_tests)

namespace {

struct Discard final : Sink {
  void observe(int /*probe*/, int /*microbatch*/, int /*rank*/, const Tensor& /*piece*/) override {}
};

// Of a small Llama's training step, once some have gone before.
int64_t allocations_in_a_warm_step(int dp, bool on_mesh) {
  const Compiled compiled = compile(
      spec_in("bench/peers/workloads/llama.yaml",
              {"vars={depth: 2, hidden: 16, heads: 4, ffn: 16, vocab: 16, batch: 16, seq: 4}",
               text("mesh.dp={}", dp)}));
  set_thread_count(1);
  EigenSimulator simulator;
  Data data(DataFeed(compiled, simulator, simulator.device()).next());
  const std::unique_ptr<Run> run = simulator.start(on_mesh ? compiled.mesh : compiled.reference);
  Discard sink;
  for (int step = 0; step < 3; ++step) run->step(data, sink);
  const int64_t before = allocations;
  run->step(data, sink);
  const int64_t made = allocations - before;
  set_thread_count(0);
  return made;
}

}  // namespace

BOOST_AUTO_TEST_CASE(a_warm_rank_takes_nothing_from_the_heap) {
  BOOST_TEST(allocations_in_a_warm_step(1, false) == 0);
  // Ranks that run together share one copy of each op.
  BOOST_TEST(allocations_in_a_warm_step(16, true) <= allocations_in_a_warm_step(2, true));
  BOOST_TEST(allocations > 0);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace shardcheck::testing

#endif
