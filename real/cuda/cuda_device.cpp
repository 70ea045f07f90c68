#include "real/cuda/cuda_device.hpp"

#include <climits>
#include <future>

#include "core/base/error.hpp"
#include "core/tensor/elements.hpp"

namespace shardcheck::real {
namespace {

void check_blas(cublasStatus_t status, const char* what) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  const std::string words = text("{} returned {}", what, cublasGetStatusString(status));
  if (status == CUBLAS_STATUS_ALLOC_FAILED) throw Unavailable("too little device memory: " + words);
  throw std::runtime_error(words);
}

const std::byte* end_of(const Tensor& tensor) {
  int64_t last = 0;
  for (int dim = 0; dim < tensor.ndim(); ++dim)
    last += (tensor.shape()[dim] - 1) * tensor.strides()[dim];
  return tensor.data() + (last + 1) * size_of(tensor.dtype());
}

bool overlap(const Tensor& a, const Tensor& b) {
  return a.count() > 0 && b.count() > 0 && a.data() < end_of(b) && b.data() < end_of(a);
}

int blas_size(int64_t size) {
  if (size > INT_MAX)
    throw Unavailable(
        text("a matrix has a side of {}, and cuBLAS takes at most {}", size, INT_MAX));
  return int(size);
}

// The innermost batch dims that all three stacks step through evenly, as one.
struct StridedBatch {
  int64_t count = 1;
  std::array<int64_t, 3> strides = {};
};

StridedBatch strided_batch(const std::array<const Tensor*, 3>& stacks) {
  StridedBatch batch;
  for (int dim = stacks[0]->ndim() - 2; dim-- > 0;) {
    if (stacks[0]->shape()[dim] == 1) continue;
    for (size_t i = 0; i < stacks.size(); ++i) {
      if (batch.count == 1) batch.strides[i] = stacks[i]->strides()[dim];
      if (stacks[i]->strides()[dim] != batch.strides[i] * batch.count) return batch;
    }
    batch.count *= stacks[0]->shape()[dim];
  }
  return batch;
}

std::byte* matrix_at(const Tensor& stack, int64_t index) {
  const int64_t offset = offset_of(index, stack.shape(), stack.strides(), stack.ndim() - 2);
  return stack.data() + offset * size_of(stack.dtype());
}

// Holds a stream until a promise is kept or broken. It gives up in time, in case the host's next
// call waits for the stream, as under CUDA_LAUNCH_BLOCKING.
void CUDART_CB hold_stream(void* release) {
  const std::unique_ptr<std::future<void>> owned(static_cast<std::future<void>*>(release));
  owned->wait_for(std::chrono::milliseconds(100));
}

}  // namespace

void check_cuda(cudaError_t code, const char* what) {
  if (code == cudaSuccess) return;
  const std::string words = text("{}: {}", what, cudaGetErrorString(code));
  if (code == cudaErrorMemoryAllocation) throw Unavailable("too little device memory: " + words);
  if (code == cudaErrorNoKernelImageForDevice || code == cudaErrorUnsupportedPtxVersion)
    throw Unavailable("this build has no code for the GPU, see CMAKE_CUDA_ARCHITECTURES: " + words);
  throw std::runtime_error(words);
}

CudaDevice::CudaDevice(Waiter waiter, std::function<void()> check_health)
    : waiter_(waiter), check_health_(std::move(check_health)) {
  for (cudaStream_t* stream : {&main_, &side_})
    check_cuda(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking), "making a stream");
  current_ = main_;
  check_cuda(cudaEventCreateWithFlags(&fork_, cudaEventDisableTiming), "making an event");
  for (cudaEvent_t* event : {&timing_start_, &timing_end_})
    check_cuda(cudaEventCreateWithFlags(event, cudaEventDefault), "making an event");
  check_blas(cublasCreate(&blas_), "cublasCreate");
  check_blas(cublasSetStream(blas_, main_), "cublasSetStream");
}

void CudaDevice::close() {
  finish_work();
  check_blas(cublasDestroy(blas_), "cublasDestroy");
  for (cudaEvent_t event : {fork_, timing_start_, timing_end_})
    check_cuda(cudaEventDestroy(event), "destroying an event");
  for (cudaStream_t stream : {main_, side_})
    check_cuda(cudaStreamDestroy(stream), "destroying a stream");
}

Tensor CudaDevice::allocate(const TensorType& type) {
  void* memory = nullptr;
  if (type.count() > 0) {
    if (const cudaError_t code = cudaMallocAsync(&memory, size_t(type.bytes()), current_))
      check_cuda(code, text("allocating {}", byte_size(double(type.bytes()))).c_str());
  }
  // A free that fails has the cause of the next call's failure, which is reported.
  return {type, {static_cast<std::byte*>(memory), [this](std::byte* block) {
                   if (block) cudaFreeAsync(block, current_);
                 }}};
}

void CudaDevice::launch(const Op& op, std::span<const Tensor> operands, const Tensor& result) {
  if (result.count() == 0) return;
  join_overlap_if_needed(operands);
  launch_primitive(*this, op, operands, result);
}

void CudaDevice::run_kernel(int64_t count, const gpu::Kernel& kernel, const gpu::Buffers& buffers) {
  if (count > 0) check_cuda(gpu::launch(current_, count, kernel, buffers), "launching a kernel");
}

Tensor CudaDevice::upload(const Tensor& on_host) {
  Tensor on_device = allocate(on_host.type());
  if (on_host.count() == 0) return on_device;
  const Tensor source = dense_as(on_host, on_host.dtype());
  check_cuda(cudaMemcpyAsync(on_device.data(), source.data(), size_t(source.type().bytes()),
                             cudaMemcpyHostToDevice, current_),
             "copying to the device");
  await(current_);
  return on_device;
}

Tensor CudaDevice::download(const Tensor& on_device) {
  Tensor on_host = Tensor::allocate(on_device.type());
  if (on_host.count() == 0) return on_host;
  join_overlap_if_needed({&on_device, 1});
  const Tensor source = dense(on_device);
  await(current_);  // The copy may block until the stream reaches it, and could not be cancelled.
  check_cuda(cudaMemcpyAsync(on_host.data(), source.data(), size_t(source.type().bytes()),
                             cudaMemcpyDeviceToHost, current_),
             "copying from the device");
  await(current_);
  return on_host;
}

// cudaStreamSynchronize would never return if a peer were gone.
void CudaDevice::await(cudaStream_t stream) const {
  waiter_.until([&] {
    const cudaError_t state = cudaStreamQuery(stream);
    if (state != cudaErrorNotReady) check_cuda(state, "the device has failed");
    check_health_();
    return state == cudaSuccess;
  });
}

void CudaDevice::begin_overlap() {
  check_cuda(cudaEventRecord(fork_, main_), "recording an event");
  check_cuda(cudaStreamWaitEvent(side_, fork_, 0), "waiting for an event");
  current_ = side_;
}

void CudaDevice::end_overlap(const std::vector<Tensor>& inputs,
                             const std::vector<Tensor>& results) {
  current_ = main_;
  overlap_inputs_.insert(overlap_inputs_.end(), inputs.begin(), inputs.end());
  overlap_results_.insert(overlap_results_.end(), results.begin(), results.end());
}

// The host waits, and not the main stream: so calls are never in flight on both streams, which
// NCCL does not promise to order.
void CudaDevice::join_overlap() {
  if (overlap_results_.empty()) return;
  await(side_);
  overlap_inputs_.clear();
  overlap_results_.clear();
}

void CudaDevice::join_overlap_if_needed(std::span<const Tensor> operands) {
  if (current_ == main_ &&
      std::ranges::find_first_of(operands, overlap_results_, overlap) != operands.end())
    join_overlap();
}

void CudaDevice::finish_work() {
  join_overlap();
  await(main_);
}

double CudaDevice::time(const std::function<void()>& queue_first,
                        const std::function<void()>& queue_timed) {
  std::promise<void> all_queued;
  check_cuda(cudaLaunchHostFunc(main_, hold_stream, new std::future(all_queued.get_future())),
             "holding a stream");
  queue_first();
  check_cuda(cudaEventRecord(timing_start_, main_), "recording an event");
  queue_timed();
  check_cuda(cudaEventRecord(timing_end_, main_), "recording an event");
  all_queued.set_value();
  await(main_);
  float milliseconds = 0;
  check_cuda(cudaEventElapsedTime(&milliseconds, timing_start_, timing_end_), "reading a time");
  return milliseconds / 1e3;
}

void CudaDevice::multiply(const MatrixStack& c, const MatrixStack& a, const MatrixStack& b) {
  if (!is_floating(c.tensor.dtype())) {
    return run_kernel(c.tensor.count(), gpu::Product{c.rows(), c.columns(), a.columns()},
                      {.compute = DType::int64,
                       .result = view_of(c.tensor),
                       .a = view_of(a.tensor),
                       .b = view_of(b.tensor)});
  }
  ensure(current_ == main_, "cuBLAS is bound to the main stream");
  constexpr int64_t most_in_batch = 65'535;
  const bool is_double = c.tensor.dtype() == DType::float64;
  const cudaDataType type = is_double ? CUDA_R_64F : CUDA_R_32F;
  // Pedantic, so that no TF32 or emulated arithmetic is used.
  const cublasComputeType_t arithmetic =
      is_double ? CUBLAS_COMPUTE_64F_PEDANTIC : CUBLAS_COMPUTE_32F_PEDANTIC;
  static constexpr std::array<double, 2> doubles{0, 1};
  static constexpr std::array<float, 2> floats{0, 1};
  const auto scalar = [&](int value) -> const void* {
    if (is_double) return &doubles[value];
    return &floats[value];
  };
  const auto turn = [](const MatrixStack& stack) {
    return stack.row_major ? CUBLAS_OP_N : CUBLAS_OP_T;
  };
  const StridedBatch batch = strided_batch({&c.tensor, &a.tensor, &b.tensor});
  const int64_t matrices = c.tensor.count() / (c.rows() * c.columns());
  for (int64_t first = 0, count = 0; first < matrices; first += count) {
    count = std::min(batch.count - first % batch.count, most_in_batch);
    // cuBLAS is column-major, so it sees each matrix transposed, and computes c' = b' a'.
    check_blas(cublasGemmStridedBatchedEx(
                   blas_, turn(b), turn(a), blas_size(c.columns()), blas_size(c.rows()),
                   blas_size(a.columns()), scalar(1), matrix_at(b.tensor, first), type,
                   blas_size(b.leading_stride), batch.strides[2], matrix_at(a.tensor, first), type,
                   blas_size(a.leading_stride), batch.strides[1], scalar(0),
                   matrix_at(c.tensor, first), type, blas_size(c.leading_stride), batch.strides[0],
                   int(count), arithmetic, CUBLAS_GEMM_DEFAULT),
               "cublasGemmStridedBatchedEx");
  }
}

}  // namespace shardcheck::real
