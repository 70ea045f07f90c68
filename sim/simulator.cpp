#include "sim/simulator.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <unordered_map>

#include "core/base/error.hpp"
#include "core/comm/matcher.hpp"
#include "core/ops/counting_device.hpp"
#include "core/program/executor.hpp"
#include "sim/collectives.hpp"
#include "sim/fusion/fusion.hpp"
#include "sim/sharing_device.hpp"

namespace shardcheck {
namespace {

using Ranks = RecycledVector<int>;

template <class Key, class Value>
using RecycledMap = std::map<Key, Value, std::less<>, Recycling<std::pair<const Key, Value>>>;

// Gives the CPU what has been folded into the instruction being run, if anything has.
struct FusingDevice final : Device {
  FusingDevice(Device& device, EigenDevice* cpu) : device(device), cpu(cpu) {}

  Tensor allocate(const TensorType& type) override { return device.allocate(type); }
  void launch(const Op& op, std::span<const Tensor> operands, const Tensor& result) override {
    cpu ? cpu->launch_fused(fused, op, operands, result) : device.launch(op, operands, result);
  }

  Device& device;
  EigenDevice* cpu;
  const Fused* fused = nullptr;
};

// Ranks run in waves. In each, those at the same place in the same program go together to their
// next call, so that equal work is seen at the same time and done once. Then the calls are matched.
class Simulation final : public Run {
 public:
  Simulation(const MeshProgram& programs, Device& device)
      : origins_(programs.origins),
        programs_{programs.mesh, programs.distinct, programs.program_of_rank, {}, {}},
        fusions_(programs.distinct.size()),
        device_(device),
        fusing_(device, dynamic_cast<EigenDevice*>(&device)),
        sharing_(fusing_),
        pending_(programs.mesh.rank_count()) {
    // Any other device is there to look at each primitive.
    if (fusing_.cpu || dynamic_cast<CountingDevice*>(&device)) {
      for (size_t i = 0; i < fusions_.size(); ++i)
        fusions_[i] = fuse(programs_.distinct[i], programs.microbatches);
    }
    executors_.reserve(pending_.size());
    for (int rank = 0; rank < programs.mesh.rank_count(); ++rank)
      executors_.emplace_back(programs_, rank);
  }

  void step(Data& data, Sink& sink) override {
    Ranks ready(executors_.size());
    std::iota(ready.begin(), ready.end(), 0);
    for (Executor& executor : executors_) executor.begin_step();
    while (!ready.empty()) {
      RecycledMap<std::pair<int, size_t>, Ranks> cohorts;
      for (const int rank : ready) {
        cohorts[{programs_.program_of_rank[rank], executors_[rank].position()}].push_back(rank);
      }
      for (const auto& [place, ranks] : cohorts) run_to_next_call(ranks, data, sink);
      ready = make_calls(ready);
    }
    ensure(std::ranges::all_of(executors_, &Executor::finished), "the simulated ranks hang");
  }

 private:
  struct Pending {
    RecycledVector<Message> messages;
    size_t unmatched = 0;
  };

  struct Outcome {
    RecycledVector<Tensor> operands;  // Kept alive, since their addresses are the key.
    RecycledVector<Tensor> results;
  };

  void run_to_next_call(const Ranks& ranks, Data& data, Sink& sink) {
    const Executor& leader = executors_[ranks.front()];
    const int program = programs_.program_of_rank[ranks.front()];
    Device& device = ranks.size() == 1 ? static_cast<Device&>(fusing_) : sharing_;
    while (!leader.finished() && !leader.next().call()) {
      const auto fused = fusions_[program].find(
          programs_.distinct[program].schedule[leader.position()].instruction);
      fusing_.fused = fused == fusions_[program].end() ? nullptr : &fused->second;
      at_location(origins_[leader.next().origin].location, [&] {
        for (const int rank : ranks) executors_[rank].run_local(device, data, sink);
        sharing_.flush();
      });
    }
  }

  // Returns the ranks that may go on.
  Ranks make_calls(const Ranks& ranks) {
    Ranks released;
    for (const int rank : ranks) {
      if (executors_[rank].finished()) continue;
      Pending& own = pending_[rank];
      own.messages = executors_[rank].pending_calls();
      own.unmatched = own.messages.size();
      for (size_t i = 0; i < own.messages.size(); ++i) {
        const Message& message = own.messages[i];
        auto [entry, added] = signatures_.try_emplace(message.instruction);
        if (added)
          entry->second = programs_.program(rank).signature(*message.instruction, programs_.mesh);
        std::optional<Meeting> meeting =
            matcher_.post(matcher_.posting(programs_.mesh, rank, message.call(), entry->second, i));
        if (meeting) deliver(*meeting, released);
      }
    }
    outcomes_.clear();
    std::sort(released.begin(), released.end());
    for (const int rank : released) {
      executors_[rank].complete_calls(pending_[rank].messages);
      pending_[rank].messages.clear();
    }
    return released;
  }

  Message& message_of(const Posting& posting) {
    return pending_[posting.rank].messages[posting.position];
  }

  void deliver(Meeting& meeting, Ranks& released) {
    ensure(!find_disagreement(meeting), "simulated calls disagree");
    if (const Call& call = message_of(meeting[0]).call();
        call.axes.size() > 1 && !is_transfer(call.kind)) {
      std::ranges::sort(meeting, {}, [&](const Posting& posting) {
        return programs_.mesh.index_in_group(posting.rank, call.axes);
      });
    }
    RecycledVector<const Message*> members;
    RecycledVector<const void*> key;
    for (const Posting& posting : meeting) {
      members.push_back(&message_of(posting));
      key.insert(key.end(), {members.back()->instruction, members.back()->operand.identity()});
    }
    Outcome& outcome = outcomes_[key];
    if (outcome.results.empty()) {
      outcome.results = collective_results(members, device_);
      for (const Message* member : members) outcome.operands.push_back(member->operand);
    }
    for (size_t i = 0; i < meeting.size(); ++i) {
      message_of(meeting[i]).result = outcome.results[i];
      if (--pending_[meeting[i].rank].unmatched == 0) released.push_back(meeting[i].rank);
    }
  }

  const std::vector<Origin>& origins_;
  MeshProgram programs_;
  std::vector<Fusions> fusions_;
  Device& device_;
  FusingDevice fusing_;
  SharingDevice sharing_;
  std::vector<Pending> pending_;
  std::vector<Executor> executors_;
  Matcher matcher_;
  std::unordered_map<const Instruction*, Signature> signatures_;
  // Groups that bring the same share one.
  RecycledMap<RecycledVector<const void*>, Outcome> outcomes_;
};

}  // namespace

std::unique_ptr<Run> EigenSimulator::start_on(const MeshProgram& program, Device& device) {
  return std::make_unique<Simulation>(program, device);
}

}  // namespace shardcheck
