#pragma once

#include <cublas_v2.h>
#include <cuda_runtime_api.h>

#include <functional>

#include "core/ops/matrix_product.hpp"
#include "real/cuda/kernels.hpp"
#include "real/transport/wire.hpp"

namespace shardcheck::real {

/// Throws Unavailable if memory has run out, and std::runtime_error for any other failure.
void check_cuda(cudaError_t code, const char* what);

/// The calling thread's GPU. Work is queued on one stream, and overlapped work on a second. Memory
/// is allocated and freed in the order of the current stream. Tensors must not outlive the device.
class CudaDevice final : public Device {
 public:
  /// `check_health` is called again and again during every wait, and throws to end it.
  CudaDevice(Waiter waiter, std::function<void()> check_health);

  Tensor allocate(const TensorType& type) override;
  void launch(const Op& op, std::span<const Tensor> operands, const Tensor& result) override;
  Tensor upload(const Tensor& on_host) override;
  Tensor download(const Tensor& on_device) override;

  cudaStream_t stream() const { return current_; }

  // As for a Wire.
  void begin_overlap();
  void end_overlap(const std::vector<Tensor>& inputs, const std::vector<Tensor>& results);
  void finish_work();
  void close();

  /// The seconds that the GPU spends on what `queue_timed` queues, after what `queue_first` does.
  /// The stream is held until all of it is queued, so the host's own time does not count.
  double time(const std::function<void()>& queue_first, const std::function<void()>& queue_timed);

  void run_kernel(int64_t count, const gpu::Kernel& kernel, const gpu::Buffers& buffers);
  void multiply(const MatrixStack& c, const MatrixStack& a, const MatrixStack& b);

 private:
  void await(cudaStream_t stream) const;
  void join_overlap();
  void join_overlap_if_needed(std::span<const Tensor> operands);

  Waiter waiter_;
  std::function<void()> check_health_;
  cudaStream_t main_ = nullptr;
  cudaStream_t side_ = nullptr;
  cudaStream_t current_ = nullptr;
  cudaEvent_t fork_ = nullptr;
  cudaEvent_t timing_start_ = nullptr;
  cudaEvent_t timing_end_ = nullptr;
  cublasHandle_t blas_ = nullptr;
  std::vector<Tensor> overlap_inputs_;
  std::vector<Tensor> overlap_results_;
};

/// Queues the kernels of a primitive that is no view, for a result that is not empty.
void launch_primitive(CudaDevice& device, const Op& op, std::span<const Tensor> operands,
                      const Tensor& result);

gpu::View view_of(const Tensor& tensor);

}  // namespace shardcheck::real
