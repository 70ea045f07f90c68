#include "checker/values/data_feed.hpp"

namespace shardcheck {
namespace {

class SourceSink final : public Sink {
 public:
  SourceSink(const MeshProgram& program, std::vector<Tensor>& sources)
      : program_(program), sources_(sources) {}

  void observe(int probe, int /*microbatch*/, int /*rank*/, const Tensor& piece) override {
    sources_[program_.probes[probe].source] = piece;
  }

 private:
  const MeshProgram& program_;
  std::vector<Tensor>& sources_;
};

void fill(Run& run, const MeshProgram& program, std::vector<Tensor>& sources) {
  Data none;
  SourceSink sink(program, sources);
  run.step(none, sink);
}

}  // namespace

DataFeed::DataFeed(const Compiled& compiled, Simulator& simulator, Device& device)
    : compiled_(compiled),
      initial_(compiled.sources.size()),
      inputs_(simulator.start_on(compiled.input_data, device)) {
  fill(*simulator.start_on(compiled.initial_data, device), compiled.initial_data, initial_);
}

DataFeed::DataFeed(const DataFeed& other, Simulator& simulator)
    : compiled_(other.compiled_),
      initial_(other.initial_),
      inputs_(simulator.start(compiled_.input_data)),
      given_(other.given_) {}

std::vector<Tensor> DataFeed::next() {
  std::vector<Tensor> sources = initial_;
  fill(*inputs_, compiled_.input_data, sources);
  for (size_t i = 0; i < sources.size(); ++i) {
    const auto found = given_.find({compiled_.sources[i].is_input ? step_ : 0, i});
    if (found != given_.end()) sources[i] = found->second;
  }
  ++step_;
  return sources;
}

}  // namespace shardcheck
