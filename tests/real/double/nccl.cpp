// NCCL with non-blocking communicators. Where NCCL's behaviour is undefined, this one fails.
#include <nccl.h>

#include <csignal>
#include <cstring>
#include <memory>
#include <random>
#include <set>

#include "core/base/platform/process.hpp"
#include "core/base/text.hpp"
#include "core/comm/call.hpp"
#include "core/tensor/half.hpp"
#include "real/job/processes.hpp"
#include "tests/real/double/machine.hpp"
#include "tests/real/double/mailbox.hpp"

using namespace shardcheck;
using namespace shardcheck::test_double;

struct ncclComm {
  std::string name;
  int rank = 0;
  int size = 0;
  std::function<bool()> in_progress = {};  ///< Is asked at each poll whether it has ended.
  ncclResult_t error = ncclSuccess;
  std::map<std::tuple<bool, int, int>, int> letters = {};
  std::set<std::string> connections = {};

  std::string next_letter(bool is_transfer, int from, int to) {
    return text("{}-{}-{}-{}-{}", name, is_transfer, from, to, letters[{is_transfer, from, to}]++);
  }
};

namespace {

std::string last_error;

ncclResult_t refuse(ncclResult_t result, std::string why) {
  last_error = std::move(why);
  return result;
}

struct Operation {
  Collective kind;
  const void* from;
  void* to;
  size_t count;
  ncclDataType_t type;
  ncclRedOp_t op;
  int peer;
  ncclComm_t communicator;
  cudaStream_t stream;
  // By member; empty where there is no letter.
  std::vector<std::string> outgoing = {};
  std::vector<std::string> incoming = {};

  DType dtype() const {
    static const std::map<ncclDataType_t, DType> types{
        {ncclFloat64, DType::float64},   {ncclFloat32, DType::float32},
        {ncclBfloat16, DType::bfloat16}, {ncclFloat16, DType::float16},
        {ncclInt64, DType::int64},       {ncclUint8, DType::boolean},
        {ncclInt32, DType::int32}};
    return types.at(type);
  }
  int64_t bytes() const { return int64_t(count) * size_of(dtype()); }
  bool is_root() const { return peer == communicator->rank; }

  int64_t bytes_read() const {
    if (kind == Collective::recv || (kind == Collective::broadcast && !is_root())) return 0;
    return bytes() * (kind == Collective::reduce_scatter ? communicator->size : 1);
  }
  int64_t bytes_written() const {
    if (kind == Collective::send || (kind == Collective::reduce && !is_root())) return 0;
    return bytes() * (kind == Collective::all_gather ? communicator->size : 1);
  }

  /// What matching calls must agree in, as a line.
  std::string terms() const {
    return is_transfer(kind)
               ? text("a transfer of {} {}\n", count, dtype())
               : text("{} of {} {}, op {}, root {}\n", kind, count, dtype(), int(op), peer);
  }
};

bool overlaps_wrongly(const Operation& call) {
  const auto* from = static_cast<const std::byte*>(call.from);
  const auto* to = static_cast<const std::byte*>(call.to);
  if (call.bytes_read() == 0 || call.bytes_written() == 0 || from >= to + call.bytes_written() ||
      to >= from + call.bytes_read())
    return false;
  const int64_t own = call.communicator->rank * call.bytes();
  if (call.kind == Collective::all_gather) return from != to + own;
  return to != from + (call.kind == Collective::reduce_scatter ? own : 0);
}

// NCCL's kernels use fmax and fmin, and their like for two-byte types.
template <class T>
T merged(ncclRedOp_t op, T a, T b) {
  if (op == ncclSum) return apply<T>(Function::add, a, b, 0);
  if constexpr (std::is_integral_v<T>) {
    return op == ncclMax ? std::max(a, b) : std::min(a, b);
  } else {
    if ((std::isnan(a) || std::isnan(b)) && planted("keeps_nan")) return NAN;
    return op == ncclMax ? std::fmax(a, b) : std::fmin(a, b);
  }
}

// Round the ring, rounding to the buffer's type at each hop.
template <class Stored>
void reduce_parts(const Operation& call, const std::vector<std::string_view>& parts, size_t first) {
  using Wide = std::conditional_t<std::is_integral_v<Stored>, int64_t,
                                  std::conditional_t<is_narrow_float<Stored>, float, Stored>>;
  for (size_t i = 0; i < call.count; ++i) {
    Stored total{};
    for (size_t hop = 0; hop < parts.size(); ++hop) {
      Stored term{};
      std::memcpy(&term, &parts[(i + hop) % parts.size()][(first + i) * sizeof term], sizeof term);
      total = hop == 0
                  ? term
                  : convert<Stored>(merged(call.op, convert<Wide>(total), convert<Wide>(term)));
    }
    static_cast<Stored*>(call.to)[i] = total;
  }
}

// The calls of one group, as work on their stream.
class Exchange {
 public:
  explicit Exchange(std::vector<Operation> calls) : calls_(std::move(calls)) {}

  bool advance() {
    if (payloads_.empty()) start();
    if (!mailbox_.poll()) return false;
    for (size_t i = 0; i < calls_.size(); ++i) {
      if (!finish(calls_[i], payloads_[i])) return false;
    }
    return true;
  }

 private:
  void start() {
    for (const Operation& call : calls_) {
      std::string& payload = payloads_.emplace_back();
      if (call.bytes_read() > 0) {
        require_device_memory(call.from, call.bytes_read(), "NCCL");
        payload.assign(static_cast<const char*>(call.from), size_t(call.bytes_read()));
        if (planted("corrupt_sent")) payload[size_of(call.dtype()) - 1] ^= 1;
      }
      for (const std::string& name : call.outgoing) {
        if (!name.empty()) mailbox_.post(name, call.terms() + payload);
      }
      for (const std::string& name : call.incoming) {
        if (!name.empty()) mailbox_.expect(name);
      }
    }
  }

  // False if the calls disagree: then the stream never goes on, and the communicator says why.
  bool finish(const Operation& call, const std::string& own) const {
    const std::string terms = call.terms();
    std::vector<std::string_view> parts(call.incoming.size(), own);
    for (size_t member = 0; member < parts.size(); ++member) {
      if (call.incoming[member].empty()) continue;
      const std::string_view letter = mailbox_.letter(call.incoming[member]);
      if (!letter.starts_with(terms)) {
        call.communicator->error = refuse(
            ncclInvalidUsage, text("calls disagree: {} meets {}", terms.substr(0, terms.size() - 1),
                                   letter.substr(0, letter.find('\n'))));
        return false;
      }
      parts[member] = letter.substr(terms.size());
    }
    if (call.bytes_written() == 0) return true;
    require_device_memory(call.to, call.bytes_written(), "NCCL");
    auto* to = static_cast<char*>(call.to);
    if (reduces(call.kind)) {
      const size_t first =
          call.kind == Collective::reduce_scatter ? call.communicator->rank * call.count : 0;
      with_stored_type(call.dtype(),
                       [&](auto zero) { reduce_parts<decltype(zero)>(call, parts, first); });
    } else if (call.kind == Collective::all_gather) {
      for (const std::string_view part : parts) to += part.copy(to, part.size());
    } else {
      parts[call.peer].copy(to, parts[call.peer].size());
    }
    if (planted("corrupt_received")) static_cast<char*>(call.to)[size_of(call.dtype()) - 1] ^= 1;
    return true;
  }

  std::vector<Operation> calls_;
  std::vector<std::string> payloads_;
  Mailbox mailbox_;
};

// NCCL connects at first use: a collective's members at their first one, and two ranks at their
// first transfer each way. No call of a group starts until the peers of all its calls have come.
std::shared_ptr<Mailbox> connect_at_first_use(const std::vector<Operation>& calls) {
  auto greetings = std::make_shared<Mailbox>();
  for (const Operation& call : calls) {
    ncclComm& communicator = *call.communicator;
    for (int member = 0; member < communicator.size; ++member) {
      if (call.outgoing[member].empty() && call.incoming[member].empty()) continue;
      const int sender = call.kind == Collective::send ? communicator.rank : member;
      const std::string link = is_transfer(call.kind) ? text("from{}", sender) : "all";
      const auto greeting = [&](int from, int to) {
        return text("{}-{}-{}-{}", communicator.name, link, from, to);
      };
      if (!communicator.connections.insert(greeting(communicator.rank, member)).second) continue;
      greetings->post(greeting(communicator.rank, member), "");
      greetings->expect(greeting(member, communicator.rank));
    }
  }
  return greetings;
}

int group_depth = 0;
std::vector<Operation> grouped;

// The mistakes that a backend might make, and the accidents that a rank might have.
ncclResult_t plant_faults(Operation& call) {
  static std::vector<std::byte> on_host;
  if (call.kind == Collective::broadcast && planted("global_root"))
    call.peer += global_rank() - call.communicator->rank;
  if (is_transfer(call.kind) && call.count == 1 && planted("no_greetings")) call.count = 0;
  if (call.kind != Collective::all_reduce) return ncclSuccess;
  if (planted("wrong_count")) --call.count;
  if (planted("wrong_type")) call.type = ncclFloat32;
  if (planted("host_pointer")) {
    on_host.resize(size_t(call.bytes()));
    call.from = on_host.data();
  }
  if (planted("kill")) std::raise(SIGKILL);
  if (planted("stop")) std::raise(SIGSTOP);
  if (planted("cuda_error")) {
    const char* warning = std::getenv("SHARDCHECK_DOUBLE_WARNING");
    return refuse(ncclUnhandledCudaError, warning ? warning : "");
  }
  return planted("error") ? refuse(ncclSystemError, "a link is down") : ncclSuccess;
}

ncclResult_t add(Operation call) {
  if (const ncclResult_t result = plant_faults(call)) return result;
  ncclComm& communicator = *call.communicator;
  if (communicator.in_progress) return refuse(ncclInvalidArgument, "the communicator is not ready");
  if (call.peer < 0 || call.peer >= communicator.size) {
    return refuse(ncclInvalidArgument, text("the root or peer {} is not in a group of {}",
                                            call.peer, communicator.size));
  }
  if (overlaps_wrongly(call)) return refuse(ncclInvalidArgument, "the buffers overlap");
  if (call.op == ncclAvg || call.op == ncclProd || (is_transfer(call.kind) && call.is_root()))
    return refuse(ncclInvalidUsage, "the backend is meant to do this itself");
  if (call.count == 0 && (!is_transfer(call.kind) || planted("no_greetings"))) return ncclSuccess;
  call.outgoing.resize(communicator.size);
  call.incoming.resize(communicator.size);
  const bool transfers = is_transfer(call.kind);
  for (int member = 0; member < communicator.size; ++member) {
    if (member == communicator.rank || (transfers && member != call.peer)) continue;
    if (call.kind != Collective::recv)
      call.outgoing[member] = communicator.next_letter(transfers, communicator.rank, member);
    if (call.kind != Collective::send)
      call.incoming[member] = communicator.next_letter(transfers, member, communicator.rank);
  }
  ncclGroupStart();
  grouped.push_back(std::move(call));
  return ncclGroupEnd();
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclSystemError ? "system error" : "invalid use";
}

const char* ncclGetLastError(ncclComm_t /*communicator*/) { return last_error.c_str(); }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::random_device random;
  *id = {};
  text("{:x}{:x}", random(), random()).copy(&id->internal[0], sizeof id->internal - 1);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* made, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  if (chosen_gpu() < 0 || config->blocking != 0 || rank < 0 || rank >= size || id.internal[0] == 0)
    return refuse(ncclInvalidArgument, "no device, a blocking communicator, or a bad rank or id");
  if (std::getenv("NCCL_NET") && planted("no_tcp"))
    return refuse(ncclSystemError, "the calls are sent over TCP");
  ncclComm* communicator = *made = new ncclComm{&id.internal[0], rank, size};
  const char* host = std::getenv("NCCL_HOSTID");
  const std::string machine = real::host_name() + " ";
  const std::string place = text("{}{} {}", machine, host ? host : "", chosen_gpu());
  const bool keeps_to_loopback = process_variable("NCCL_SOCKET_IFNAME") == "lo";
  const auto mailbox = std::make_shared<Mailbox>();
  std::vector<std::string> awaited;
  for (int member = 0; member < size; ++member) {
    if (member == rank) continue;
    mailbox->post(communicator->next_letter(false, rank, member), place);
    mailbox->expect(awaited.emplace_back(communicator->next_letter(false, member, rank)));
  }
  communicator->in_progress = [=] {
    if (!mailbox->poll()) return false;
    for (const std::string& name : awaited) {
      if (mailbox->letter(name) == place)
        communicator->error = refuse(ncclInvalidUsage, "Duplicate GPU detected");
      if (keeps_to_loopback && !mailbox->letter(name).starts_with(machine))
        communicator->error = refuse(ncclSystemError, "loopback does not reach another machine");
    }
    return true;
  };
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t* state) {
  if (communicator->in_progress && communicator->in_progress()) communicator->in_progress = {};
  *state = communicator->in_progress ? ncclInProgress : communicator->error;
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t communicator) {
  communicator->in_progress = [polls = 0]() mutable { return ++polls > 2; };
  return ncclInProgress;
}

ncclResult_t ncclCommDestroy(ncclComm_t communicator) {
  if (communicator->in_progress)
    return refuse(ncclInvalidArgument, "the communicator is not ready");
  delete communicator;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t communicator) {
  communicator->in_progress = {};
  communicator->error = ncclInternalError;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  ++group_depth;
  return ncclSuccess;
}

// The work reaches the stream only after every communicator has been polled a few times. It costs
// the host more than the GPU, as a small group does with the thread that NCCL starts for it.
ncclResult_t ncclGroupEnd() {
  if (group_depth == 0) return refuse(ncclInvalidUsage, "no group has started");
  if (--group_depth > 0 || grouped.empty()) return ncclSuccess;
  constexpr double host_seconds = 70e-6;
  constexpr double gpu_seconds = 8e-6;
  spend_host_time(host_seconds);
  cudaStream_t stream = grouped[0].stream;
  std::set<ncclComm_t> used;
  for (const Operation& call : grouped) used.insert(call.communicator);
  const std::shared_ptr<Mailbox> greetings = connect_at_first_use(grouped);
  const auto exchange = std::make_shared<Exchange>(std::exchange(grouped, {}));
  const auto unsettled = std::make_shared<size_t>(used.size());
  for (ncclComm_t communicator : used) {
    communicator->in_progress = [=, polls = 0]() mutable {
      if (!greetings->poll() || ++polls < 3) return false;
      if (--*unsettled == 0)
        enqueue(
            stream, [exchange] { return exchange->advance(); }, gpu_seconds);
      return true;
    };
  }
  return ncclInProgress;
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t communicator, cudaStream_t stream) {
  return add({.kind = Collective::all_reduce,
              .from = from,
              .to = to,
              .count = count,
              .type = type,
              .op = op,
              .peer = 0,
              .communicator = communicator,
              .stream = stream});
}

ncclResult_t ncclReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t communicator, cudaStream_t stream) {
  return add({.kind = Collective::reduce,
              .from = from,
              .to = to,
              .count = count,
              .type = type,
              .op = op,
              .peer = root,
              .communicator = communicator,
              .stream = stream});
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t communicator, cudaStream_t stream) {
  return add({.kind = Collective::reduce_scatter,
              .from = from,
              .to = to,
              .count = count,
              .type = type,
              .op = op,
              .peer = 0,
              .communicator = communicator,
              .stream = stream});
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclComm_t communicator, cudaStream_t stream) {
  return add({.kind = Collective::all_gather,
              .from = from,
              .to = to,
              .count = count,
              .type = type,
              .op = ncclSum,
              .peer = 0,
              .communicator = communicator,
              .stream = stream});
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t communicator, cudaStream_t stream) {
  return add({.kind = Collective::broadcast,
              .from = from,
              .to = to,
              .count = count,
              .type = type,
              .op = ncclSum,
              .peer = root,
              .communicator = communicator,
              .stream = stream});
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, cudaStream_t stream) {
  return add({.kind = Collective::send,
              .from = from,
              .to = nullptr,
              .count = count,
              .type = type,
              .op = ncclSum,
              .peer = peer,
              .communicator = communicator,
              .stream = stream});
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, cudaStream_t stream) {
  return add({.kind = Collective::recv,
              .from = nullptr,
              .to = to,
              .count = count,
              .type = type,
              .op = ncclSum,
              .peer = peer,
              .communicator = communicator,
              .stream = stream});
}
