// The `cuda` backend's module. Its communicators never block, so that every wait can be cancelled.
#include <nccl.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <set>

#include "core/base/error.hpp"
#include "real/cuda/cuda_device.hpp"

namespace shardcheck::real {
namespace {

// NCCL has no result for this, and keeps only its last warning. That may be CUDA's own, or an
// allocator's, or a later one that does not name the cause: so a full GPU counts too.
bool lacks_memory(ncclResult_t result, std::string_view warning) {
  for (const char* words : {"out of memory", "Failed to CUDA malloc", "Failed to CUDA calloc",
                            "Failed to CUDA host alloc", "Failed to malloc"}) {
    if (warning.find(words) != std::string_view::npos) return true;
  }
  constexpr size_t room_for_buffers = size_t{64} << 20;
  size_t free = 0;
  size_t total = 0;
  return result == ncclUnhandledCudaError && cudaMemGetInfo(&free, &total) == cudaSuccess &&
         free < room_for_buffers;
}

void check(ncclResult_t result, const char* what) {
  if (result == ncclSuccess || result == ncclInProgress) return;
  const std::string detail = ncclGetLastError(nullptr);
  const std::string words = text("{}: {}{}", what, ncclGetErrorString(result),
                                 detail.empty() ? "" : " (" + std::string(trimmed(detail)) + ")");
  if (lacks_memory(result, detail)) throw Unavailable("too little memory for NCCL: " + words);
  throw std::runtime_error(words);
}

ncclDataType_t nccl_type(DType type) {
  // The 8-bit types travel as bytes. The compiler widens them for a call that reduces.
  if (is_float8(type)) return ncclUint8;
  constexpr std::array types{ncclFloat64, ncclFloat32, ncclBfloat16, ncclFloat16,
                             ncclInt64,   ncclUint8,   ncclInt32};
  return types.at(size_t(type));
}

ncclRedOp_t nccl_op(Reduction op) {
  return op == Reduction::sum ? ncclSum : op == Reduction::max ? ncclMax : ncclMin;
}

// The libraries read these when they start, which NCCL does at its first ticket or group.
void set_variables(const WireOptions& options) {
  setenv("NVIDIA_TF32_OVERRIDE", "0", 1);
  unsetenv("NCCL_COMM_BLOCKING");
  unsetenv("NCCL_COMM_ID");  // It would give every group the same ticket.
  if (options.on_one_machine) setenv("NCCL_SOCKET_IFNAME", "lo", 1);
}

// Any driver of a major release of CUDA runs all of its minor ones.
std::string driver_needed() {
  constexpr int major = CUDART_VERSION / 1000;
  const char* release = major == 12 ? " (release 525 or later)" : " (release 580 or later)";
  return text("NVIDIA driver for CUDA {}{}", major, major <= 13 ? release : "");
}

Hardware choose_gpu(const WireOptions& options) {
  int count = 0;
  if (const cudaError_t code = cudaGetDeviceCount(&count); code != cudaSuccess || count == 0) {
    const bool lacks_driver = code == cudaErrorInsufficientDriver || code == cudaErrorStubLibrary;
    throw Unavailable(text("there is no {}: {}", lacks_driver ? driver_needed() : "GPU to use",
                           code == cudaSuccess ? "none is visible" : cudaGetErrorString(code)));
  }
  int nccl = 0;
  check(ncclGetVersion(&nccl), "ncclGetVersion");
  // Where a launcher shows each rank one GPU, this is 0. The checker sees if two have the same.
  const int index = options.local_rank % count;
  cudaDeviceProp gpu{};
  check_cuda(cudaGetDeviceProperties(&gpu, index), "asking about the GPU");
  if (const cudaError_t code = cudaSetDevice(index); code != cudaSuccess)
    throw Unavailable(text("GPU {} cannot be used: {}", index, cudaGetErrorString(code)));
  return {text("{}, over NCCL {}.{}.{}", &gpu.name[0], nccl / 10000, nccl / 100 % 100, nccl % 100),
          std::string(gpu.uuid.bytes, sizeof gpu.uuid.bytes), count};
}

class NcclWire final : public Wire {
 public:
  explicit NcclWire(const WireOptions& options)
      : options_(options),
        hardware_(choose_gpu(options)),
        device_(options.waiter, [this] { check_communicators(); }) {}
  NcclWire(const NcclWire&) = delete;
  NcclWire& operator=(const NcclWire&) = delete;

  ~NcclWire() override {
    for (const auto& [group, communicator] : communicators_) {
      if (communicator) ncclCommAbort(communicator);
    }
  }

  Hardware hardware() const override { return hardware_; }
  Device* device() override { return &device_; }

  // NCCL refuses two ranks on one GPU of one host, so each poses as a host of its own.
  void share_gpus() override {
    setenv("NCCL_HOSTID", text("shardcheck-rank-{}", options_.rank).c_str(), 1);
    setenv("NCCL_NET", "Socket", 1);
    setenv("NCCL_NVLS_ENABLE", "0", 1);
  }

  std::string make_ticket() override {
    ncclUniqueId id{};
    check(ncclGetUniqueId(&id), "ncclGetUniqueId");
    return {id.internal, sizeof id.internal};
  }

  void connect(const GroupRanks& group, const std::string& ticket) override {
    ncclUniqueId id{};
    ticket.copy(id.internal, sizeof id.internal);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    const auto own = int(std::ranges::find(group, options_.rank) - group.begin());
    ncclComm_t& communicator = communicators_[group];
    check(ncclCommInitRankConfig(&communicator, int(group.size()), id, own, &config),
          "ncclCommInitRankConfig");
    settle(communicator);
  }

  void disconnect(const GroupRanks& group) override {
    device_.finish_work();
    ncclComm_t communicator = communicators_.at(group);
    check(ncclCommFinalize(communicator), "ncclCommFinalize");
    settle(communicator);
    communicators_.erase(group);
    check(ncclCommDestroy(communicator), "ncclCommDestroy");
  }

  void exchange(std::span<const WireCall> calls) override {
    if (calls.empty()) return;
    std::set<ncclComm_t> used;
    for (const WireCall& call : calls) used.insert(communicators_.at(*call.group));
    check(ncclGroupStart(), "ncclGroupStart");
    for (const WireCall& call : calls) {
      const ncclResult_t result = start(call);
      if (result == ncclSuccess || result == ncclInProgress) continue;
      ncclGroupEnd();
      check(result, text("NCCL's {}", call.kind).c_str());
    }
    check(ncclGroupEnd(), "ncclGroupEnd");
    // Until then the calls may not be on the stream, and later work could overtake them.
    for (ncclComm_t communicator : used) settle(communicator);
  }

  // Each group of a non-blocking communicator starts a thread, which can take longer than its
  // calls.
  double time(std::span<const WireCall> calls, int repeats) override {
    const auto repeated = [&] {
      for (int repeat = 0; repeat < repeats; ++repeat) exchange(calls);
    };
    return device_.time([&] { exchange(calls); }, repeated) / repeats;
  }

  void finish_work() override { device_.finish_work(); }
  void begin_overlap() override { device_.begin_overlap(); }
  void end_overlap(const std::vector<Tensor>& inputs, const std::vector<Tensor>& results) override {
    device_.end_overlap(inputs, results);
  }
  void close() override { device_.close(); }

 private:
  static ncclResult_t state_of(ncclComm_t communicator) {
    ncclResult_t state = ncclSuccess;
    check(ncclCommGetAsyncError(communicator, &state), "ncclCommGetAsyncError");
    check(state, "NCCL has failed");
    return state;
  }

  void check_communicators() const {
    for (const auto& [group, communicator] : communicators_) state_of(communicator);
  }

  void settle(ncclComm_t communicator) const {
    options_.waiter.until([&] { return state_of(communicator) == ncclSuccess; });
  }

  ncclResult_t start(const WireCall& call) {
    using enum WireKind;
    ncclComm_t communicator = communicators_.at(*call.group);
    cudaStream_t stream = device_.stream();
    const ncclDataType_t type = nccl_type(call.dtype());
    const ncclRedOp_t op = nccl_op(call.op);
    const auto count = size_t(call.count);
    // Off the root, a broadcast reads nothing and a reduce writes nothing: those are made in place.
    void* from = (call.send ? call.send : call.receive).data();
    void* to = (call.receive ? call.receive : call.send).data();
    switch (call.kind) {
      case all_reduce: return ncclAllReduce(from, to, count, type, op, communicator, stream);
      case reduce: return ncclReduce(from, to, count, type, op, call.peer, communicator, stream);
      case all_gather: return ncclAllGather(from, to, count, type, communicator, stream);
      case reduce_scatter:
        return ncclReduceScatter(from, to, count, type, op, communicator, stream);
      case broadcast: return ncclBroadcast(from, to, count, type, call.peer, communicator, stream);
      case send: return ncclSend(from, count, type, call.peer, communicator, stream);
      case recv: return ncclRecv(to, count, type, call.peer, communicator, stream);
    }
    return ncclInvalidUsage;
  }

  WireOptions options_;
  Hardware hardware_;
  std::map<GroupRanks, ncclComm_t> communicators_;  // A map, since NCCL keeps a handle's address.
  CudaDevice device_;
};

}  // namespace
}  // namespace shardcheck::real

shardcheck::real::Wire* shardcheck_new_wire(const shardcheck::real::WireOptions& options) {
  shardcheck::real::set_variables(options);
  return new shardcheck::real::NcclWire(options);
}
