// Device memory, streams and events.
#include <sys/mman.h>

#include <bit>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "core/base/text.hpp"
#include "tests/real/double/machine.hpp"

struct CUstream_st {
  std::deque<std::function<bool()>> work;
  int64_t queued = 0;
  bool has_been_asked = false;
  double clock = 0;
};

struct CUevent_st {
  cudaStream_t stream = nullptr;
  int64_t place = 0;
  bool keeps_time = false;
  double time = -1;  ///< Once the stream has reached it.
};

namespace shardcheck::test_double {
namespace {

constexpr int not_a_number = 0xFF;  // In every floating type, and -1 in int64.

class Memory {
 public:
  struct Block {
    size_t bytes = 0;
    bool is_live = false;  ///< The stream has reached its allocation, and not yet its release.
  };

  std::byte* reserve(size_t bytes) {
    const size_t room = room_for(bytes);
    if (in_use_ + bytes > capacity_) return nullptr;
    std::vector<std::byte*>& spare = spare_[room];
    if (spare.empty() && top_ + room > address_space) return nullptr;
    if (spare.empty()) spare.push_back(base_ + std::exchange(top_, top_ + room));
    std::byte* start = spare.back();
    spare.pop_back();
    in_use_ += bytes;
    blocks[start] = {bytes};
    return start;
  }

  void release(std::byte* start) {
    const size_t bytes = blocks.at(start).bytes;
    std::memset(start, not_a_number, bytes);
    spare_[room_for(bytes)].push_back(start);
    in_use_ -= bytes;
    blocks.erase(start);
  }

  size_t capacity() const { return capacity_; }
  size_t in_use() const { return in_use_; }

  bool contains(const void* pointer) const {
    return pointer >= base_ && pointer < base_ + address_space;
  }
  void protect(int access) const { mprotect(base_, top_, access); }

  std::map<const std::byte*, Block> blocks;

 private:
  static constexpr size_t address_space = size_t{1} << 35;

  // There is a gap after every block.
  static size_t room_for(size_t bytes) { return std::bit_ceil(std::max<size_t>(bytes + 1, 256)); }

  std::byte* base_ = static_cast<std::byte*>(
      mmap(nullptr, address_space, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  size_t capacity_ = size_t(setting("SHARDCHECK_DOUBLE_MEMORY", int64_t{8} << 30));
  size_t top_ = 0;
  size_t in_use_ = 0;
  std::map<size_t, std::vector<std::byte*>> spare_;
};

Memory& memory() {
  static Memory only;
  return only;
}

int device = -1;
std::string violation;
double host_clock = 0;

int gpu_count() { return int(setting("SHARDCHECK_DOUBLE_GPUS", 128)); }

// Whether the stream has got past its first `place` pieces of work.
bool advance(cudaStream_t stream, int64_t place) {
  const auto is_past = [&] { return stream->queued - int64_t(stream->work.size()) >= place; };
  while (!is_past() && stream->work.front()()) stream->work.pop_front();
  return is_past();
}

}  // namespace

int chosen_gpu() { return device; }

cudaError_t health() { return violation.empty() ? cudaSuccess : cudaErrorIllegalAddress; }

void spend_host_time(double seconds) { host_clock += seconds; }

void enqueue(cudaStream_t stream, std::function<bool()> work, double seconds) {
  stream->work.emplace_back([=, work = std::move(work), queued_at = host_clock] {
    stream->clock = std::max(stream->clock, queued_at);
    if (!work()) return false;
    stream->clock += seconds;
    return true;
  });
  ++stream->queued;
  stream->has_been_asked = false;
}

void require_device_memory(const void* start, int64_t bytes, const char* user) {
  if (!memory().contains(start)) throw Violation{text("{} is given a host pointer", user)};
  const auto* first = static_cast<const std::byte*>(start);
  const auto after = memory().blocks.upper_bound(first);
  if (after == memory().blocks.begin() || !std::prev(after)->second.is_live ||
      first >= std::prev(after)->first + std::prev(after)->second.bytes)
    throw Violation{text("{} uses memory before its allocation or after its release", user)};
  if (first + bytes > std::prev(after)->first + std::prev(after)->second.bytes)
    throw Violation{text("{} runs past the end of a buffer", user)};
}

}  // namespace shardcheck::test_double

using namespace shardcheck::test_double;

cudaError_t cudaGetDeviceCount(int* count) {
  if (gpu_count() == 0) return cudaErrorInsufficientDriver;
  *count = gpu_count();
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int index) {
  if (index < 0 || index >= gpu_count()) return cudaErrorInvalidDevice;
  *properties = {};
  std::strcpy(&properties->name[0], "a test double of a GPU");
  std::memcpy(&properties->uuid, &index, sizeof index);
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int index) {
  if (index < 0 || index >= gpu_count()) return cudaErrorInvalidDevice;
  device = index;
  return cudaSuccess;
}

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaErrorIllegalAddress: return violation.c_str();
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorInsufficientDriver: return "the driver is missing or too old";
    default: return "invalid argument";
  }
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned int /*flags*/) {
  if (device < 0) return cudaErrorInvalidDevice;
  *stream = new CUstream_st;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  delete stream;
  return health();
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  if (!violation.empty() || stream->work.empty()) return health();
  if (!std::exchange(stream->has_been_asked, true)) return cudaErrorNotReady;
  memory().protect(PROT_READ | PROT_WRITE);
  try {
    advance(stream, stream->queued);
  } catch (const Violation& caught) {
    violation = caught.what;
  }
  memory().protect(PROT_NONE);
  return violation.empty() && !stream->work.empty() ? cudaErrorNotReady : health();
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned int flags) {
  *event = new CUevent_st{.keeps_time = (flags & cudaEventDisableTiming) == 0};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  *event = {.stream = stream, .place = stream->queued, .keeps_time = event->keeps_time};
  if (!event->keeps_time) return health();
  enqueue(stream, [=] {
    event->time = stream->clock;
    return true;
  });
  return health();
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  if (start->time < 0 || end->time < 0) return cudaErrorNotReady;
  *milliseconds = float((end->time - start->time) * 1e3);
  return health();
}

// It runs when the host asks about the stream, so that is when the stream goes on.
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* argument) {
  enqueue(stream, [=] {
    function(argument);
    stream->clock = std::max(stream->clock, host_clock);
    return true;
  });
  return health();
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = memory().capacity();
  *free = *total - memory().in_use();
  return health();
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int /*flags*/) {
  if (event->stream && !planted("missing_wait"))
    enqueue(stream, [recorded = *event] { return advance(recorded.stream, recorded.place); });
  return health();
}

cudaError_t cudaMallocAsync(void** pointer, size_t bytes, cudaStream_t stream) {
  std::byte* start = memory().reserve(bytes);
  if (!start) return cudaErrorMemoryAllocation;
  *pointer = start;
  enqueue(stream, [=] {
    std::memset(start, not_a_number, bytes);
    return memory().blocks.at(start).is_live = true;
  });
  return health();
}

cudaError_t cudaFreeAsync(void* pointer, cudaStream_t stream) {
  enqueue(stream, [=] {
    require_device_memory(pointer, 1, "cudaFreeAsync");
    memory().release(static_cast<std::byte*>(pointer));
    return true;
  });
  return health();
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const bool uploads = kind == cudaMemcpyHostToDevice;
  if ((!uploads && kind != cudaMemcpyDeviceToHost) || memory().contains(uploads ? from : to))
    return cudaErrorInvalidValue;
  enqueue(stream, [=] {
    require_device_memory(uploads ? to : from, int64_t(bytes), "cudaMemcpyAsync");
    std::memcpy(to, from, bytes);
    return true;
  });
  return health();
}
