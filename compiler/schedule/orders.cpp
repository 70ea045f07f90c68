#include "compiler/schedule/orders.hpp"

#include <algorithm>
#include <array>

namespace shardcheck {
namespace {

// Megatron-LM's order: some forwards to fill the pipeline, then one of each, then the rest. The
// microbatches go through a stage's chunks in rounds.
std::deque<Pass> taking_turns(const std::vector<int>& chunks, int round, int warm_up,
                              int microbatches) {
  std::vector<Pass> forwards;
  std::vector<Pass> backwards;
  for (int first = 0; first < microbatches; first += round) {
    for (size_t local = 0; local < chunks.size(); ++local) {
      for (int j = first; j < std::min(first + round, microbatches); ++j) {
        forwards.push_back({chunks[local], j});
        backwards.push_back({chunks[chunks.size() - 1 - local], j, PassKind::backward});
      }
    }
  }
  std::deque<Pass> order;
  for (size_t next_forward = 0, done = 0; done < backwards.size(); ++done) {
    while (next_forward < forwards.size() && next_forward <= warm_up + done)
      order.push_back(forwards[next_forward++]);
    order.push_back(backwards[done]);
  }
  return order;
}

// ZB-H1 of "Zero Bubble Pipeline Parallelism" (Qi et al., 2024): the weights' gradients lag behind,
// by more on later stages, and so fill the wait at the end.
std::deque<Pass> with_lagging_weights(const std::deque<Pass>& whole, size_t lag) {
  std::deque<Pass> order;
  std::deque<Pass> owed;
  for (const Pass& pass : whole) {
    order.push_back(pass);
    if (pass.kind == PassKind::forward) continue;
    order.back().kind = PassKind::input_gradient;
    owed.push_back({pass.chunk, pass.microbatch, PassKind::weight_gradient});
    if (owed.size() <= lag) continue;
    order.push_back(owed.front());
    owed.pop_front();
  }
  order.insert(order.end(), owed.begin(), owed.end());
  return order;
}

int round_of(Schedule schedule, int stages, int microbatches) {
  return schedule == Schedule::zero_bubble ? microbatches / std::max(1, microbatches / stages)
                                           : stages;
}

// A stage of a V has a chunk on the way down and one on the way up. Its order is spelled with a
// letter for each pass: capitals for the way up, and `*` for the oldest weights' gradient of
// either.
class VOrder {
 public:
  VOrder(int stage, int stages) : chunks_{stage, 2 * stages - 1 - stage} {}

  VOrder& add(int times, std::string_view letters) {
    for (int time = 0; time < times; ++time) {
      for (const char letter : letters) add_pass(letter);
    }
    return *this;
  }

  /// An order needs enough microbatches to fill the V. Those that do not exist are then left out.
  std::deque<Pass> of_first(int microbatches) {
    std::erase_if(order_, [&](const Pass& pass) { return pass.microbatch >= microbatches; });
    return order_;
  }

 private:
  void add_pass(char letter) {
    const size_t at = std::string_view("fbiwFBIW").find(letter);
    const size_t leg = at / pass_letters.size();
    const auto kind =
        letter == '*' ? PassKind::weight_gradient : PassKind(at % pass_letters.size());
    if (kind != PassKind::weight_gradient) {
      order_.push_back(
          {chunks_.at(leg), (kind == PassKind::forward ? forwards_ : backwards_).at(leg)++, kind});
      if (kind == PassKind::input_gradient) owed_.push_back(order_.back());
      return;
    }
    const auto oldest =
        letter == '*' ? owed_.begin() : std::ranges::find(owed_, chunks_.at(leg), &Pass::chunk);
    if (oldest == owed_.end()) return;
    order_.push_back({oldest->chunk, oldest->microbatch, kind});
    owed_.erase(oldest);
  }

  std::array<int, 2> chunks_;
  std::array<int, 2> forwards_ = {};
  std::array<int, 2> backwards_ = {};
  std::deque<Pass> owed_;
  std::deque<Pass> order_;
};

// ZB-V, of the same paper.
std::deque<Pass> zero_bubble_v(int stage, int stages, int microbatches) {
  const int below = stages - stage;  // This stage, and those further down the V.
  const int steady = std::max(microbatches, 2 * stages - 1) - stages;
  return VOrder(stage, stages)
      .add(2 * below - 1, "f")
      .add(stage, "Ff")
      .add(below, "FIW")
      .add(steady, "fiwFIW")
      .add(stage, "iI")
      .add(below, "iw")
      .add(stage, "W")
      .add(stage, "w")
      .of_first(microbatches);
}

// DeepSeek's DualPipe, cut in half. A forward and a backward pass that it overlaps come in turn.
std::deque<Pass> dualpipe_v(int stage, int stages, int microbatches) {
  const int further = stages - stage - 1;
  const int steady = std::max(microbatches - 2 * stages, 0) + stage + 1;
  VOrder order(stage, stages);
  order.add(2 * further, "f")
      .add(stage + 1, "fF")
      .add(further, "I*F")
      .add(steady, "fBFb")
      .add(further, "BFb");
  // Of the next backward passes, which take the two chunks in turn, the later half are split.
  for (int pass = 0; pass < 2 * (stage + 1); ++pass)
    order.add(1, std::string_view(pass <= stage ? "Bb" : "Ii").substr(pass % 2, 1));
  return order.add(further, "*i").add(stage + 1, "*").of_first(microbatches);
}

}  // namespace

int warm_up_passes(Schedule schedule, int stage, int stages, int chunks, int microbatches) {
  const int later_stages = stages - stage - 1;
  if (schedule == Schedule::gpipe) return chunks * microbatches;
  if (is_v_shaped(schedule)) return 2 * stages - (schedule == Schedule::dualpipe_v ? 0 : 1);
  const int to_last_chunk = (chunks - 1) * round_of(schedule, stages, microbatches);
  return to_last_chunk + (chunks == 1 || schedule == Schedule::zero_bubble ? 1 : 2) * later_stages;
}

std::deque<Pass> order_on_stage(const Pipeline& pipeline, int stage, int stages, int microbatches) {
  const Schedule schedule = pipeline.schedule;
  if (stages > 1 && schedule == Schedule::zero_bubble_v)
    return zero_bubble_v(stage, stages, microbatches);
  if (stages > 1 && schedule == Schedule::dualpipe_v)
    return dualpipe_v(stage, stages, microbatches);
  if (stages > 1 && schedule == Schedule::written) {
    std::deque<Pass> order;
    for (const WrittenSchedule::Entry& entry : pipeline.written.of_stage[stage]) {
      if (entry.pass.microbatch < microbatches) order.push_back(entry.pass);
    }
    return order;
  }
  if (stages == 1)
    return taking_turns({0}, 1, schedule == Schedule::gpipe ? microbatches : 0, microbatches);
  std::vector<int> chunks;
  for (int chunk = 0; chunk < int(pipeline.layout.size()); ++chunk) {
    if (pipeline.layout[chunk] == stage) chunks.push_back(chunk);
  }
  const std::deque<Pass> order = taking_turns(
      chunks, round_of(schedule, stages, microbatches),
      warm_up_passes(schedule, stage, stages, int(chunks.size()), microbatches), microbatches);
  return schedule == Schedule::zero_bubble ? with_lagging_weights(order, stage) : order;
}

}  // namespace shardcheck
