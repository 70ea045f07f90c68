// `py-spy dump`, which lists each thread's frames from the innermost:
//
//   Process 26633: python train.py
//   Thread 26633 (idle): "MainThread"
//       all_reduce (torch/distributed/distributed_c10d.py:3252)
//       step (train.py:13)
#include "checker/importers/account/reader.hpp"
#include "checker/importers/common/file_list.hpp"
#include "checker/importers/common/user_code.hpp"
#include "core/mesh/mesh.hpp"

namespace shardcheck::traces {
namespace {

Stack::Doing doing_in(std::string_view function, std::string_view file) {
  if (has_any(file, {"distributed/elastic/", "distributed/run.py", "distributed/launch",
                     "compile_worker", "deepspeed/launcher/", "resource_tracker.py"}) ||
      function == "_worker_loop" || (function == "join" && has(file, "multiprocessing/spawn.py")))
    return Stack::Doing::helping;
  const std::optional<CallKind> kind = pytorch_kind(function);
  const bool is_collective = (kind && std::holds_alternative<Collective>(*kind)) ||
                             has_any(function, {"wait", "process_group", "new_group"});
  if (is_collective && has_any(file, {"distributed_c10d.py", "_functional_collectives"}))
    return Stack::Doing::collective;
  // NCCL's calls return at once, so a rank waits for one wherever it next needs the GPU's results.
  if (has_any(file, {"torch/cuda/", "torch/autograd/", "torch/nn/parallel/distributed.py",
                     "torch/distributed/fsdp/"}) &&
      has_any(function, {"synchronize", "backward", "_sync_", "_rebuild_buckets", "wait"}))
    return Stack::Doing::gpu_wait;
  return Stack::Doing::other;
}

class PySpyReader final : public FormatReader {
 public:
  using FormatReader::FormatReader;

  std::vector<std::string_view> marks() const override {
    return {"Process ", " (idle)", " (active"};
  }

  bool read(LogLine& line) override {
    std::string_view words = trimmed(line.body);
    if (skip(words, "Process ")) {
      const int64_t pid = take_number(words);
      if (!words.starts_with(": ")) return false;
      begin_process(line, pid);
    } else if (words.starts_with("Thread ") && has_any(words, {" (idle)", " (active"})) {
      const bool is_main = has(words, "\"MainThread\"");
      // The heading of the process may have been left out.
      if (!stack_ || (is_main && has_main_thread_)) begin_process(line, not_known);
      is_in_main_ = is_main || (!has_main_thread_ && !has(words, "\""));
      has_main_thread_ = has_main_thread_ || is_in_main_;
      is_in_thread_ = true;
      if (is_in_main_) *stack_ = {stack_->who, stack_->quote};
    } else if (is_in_thread_ && line.body.starts_with(' ')) {
      if (is_in_main_) read_frame(line, words);
    } else {
      is_in_thread_ = false;
    }
    return is_in_thread_;
  }

  // A file of one process has its rank in its name, unless that number is its pid.
  void end_file() override {
    end_process();
    std::erase_if(stacks_, [](const Stack& one) { return one.doing == Stack::Doing::helping; });
    const bool is_of_one = std::ranges::all_of(
        stacks_, [&](const Stack& one) { return one.who.pid == stacks_[0].who.pid; });
    if (is_of_one && !stacks_.empty() && stacks_[0].who.pid != not_known)
      stacks_.erase(stacks_.begin(), stacks_.end() - 1);
    if (stacks_.size() == 1 && stacks_[0].who.rank == not_known) {
      const auto name = numbered_name(account_.files[stacks_[0].who.file].path);
      if (name && name->number != stacks_[0].who.pid && name->number < most_ranks &&
          !has_any(name->before, {"node", "host", "local", "pid"}))
        stacks_[0].who.rank = name->number;
    }
    for (Stack& stack : stacks_) {
      if (account_.stacks.size() < Account::most_processes)
        account_.stacks.push_back(std::move(stack));
    }
    stacks_.clear();
  }

 private:
  void begin_process(const LogLine& line, int64_t pid) {
    end_process();
    stack_ = Stack{line.speaker, line.quote()};
    stack_->who.pid = pid;
  }

  void end_process() {
    if (stack_ && !stack_->function.empty() && stacks_.size() < Account::most_processes)
      stacks_.push_back(std::move(*stack_));
    stack_.reset();
    is_in_thread_ = is_in_main_ = has_main_thread_ = false;
  }

  void read_frame(const LogLine& line, std::string_view words) {
    const size_t open = words.rfind(" (");
    const size_t colon = words.rfind(':');
    if (open == nowhere || colon == nowhere || colon < open || words.size() > 1000) return;
    const std::string_view file = words.substr(open + 2, colon - open - 2);
    // With --native there are frames of C, and with --locals there are variables.
    if (!words.ends_with(')') || !file.ends_with(".py")) return;
    const std::string_view function = words.substr(0, open);
    const Stack::Doing doing = doing_in(function, file);
    const bool is_first = stack_->function.empty();
    // Only the frames beneath the user's last line say what it has called.
    if (doing == Stack::Doing::helping || is_first ||
        (!stack_->code && stack_->doing == Stack::Doing::other && doing != Stack::Doing::other) ||
        (!stack_->code && stack_->doing == Stack::Doing::collective && doing == stack_->doing)) {
      stack_->doing = doing;
      stack_->function = function;
      stack_->quote = line.quote();
    }
    if (!stack_->code && !is_library_file(file))
      stack_->code = {{std::string(file), number_after(words.substr(colon), ":")}};
  }

  std::optional<Stack> stack_;
  std::vector<Stack> stacks_;  // Of this file.
  bool is_in_thread_ = false;
  bool is_in_main_ = false;
  bool has_main_thread_ = false;
};

}  // namespace

Reader py_spy_reader(Account& account) { return std::make_unique<PySpyReader>(account); }

}  // namespace shardcheck::traces
