// cuBLAS's matrix product, as its manual defines it: column-major, C = alpha op(A) op(B) + beta C.
#include <cublas_v2.h>

#include <algorithm>
#include <vector>

#include "tests/real/double/machine.hpp"

using namespace shardcheck::test_double;

struct cublasContext {
  cudaStream_t stream = nullptr;
};

namespace {

struct Operand {
  const void* data;
  bool is_transposed;
  int64_t rows;  ///< As it is stored.
  int64_t columns;
  int64_t leading;
  int64_t stride;

  bool is_valid() const { return leading >= std::max<int64_t>(1, rows) && stride >= 0; }

  template <class T>
  T& at(int64_t matrix, int64_t i, int64_t j) const {
    T* first = static_cast<T*>(const_cast<void*>(data)) + matrix * stride;
    return is_transposed ? first[j + i * leading] : first[i + j * leading];
  }
};

template <class T>
void multiply(const Operand& a, const Operand& b, const Operand& c, int64_t inner, int64_t matrices,
              T alpha, T beta) {
  for (const Operand& one : {a, b, c}) {
    const int64_t extent = (matrices - 1) * one.stride + (one.columns - 1) * one.leading + one.rows;
    require_device_memory(one.data, extent * int64_t(sizeof(T)), "cuBLAS");
  }
  for (int64_t matrix = 0; matrix < matrices; ++matrix) {
    for (int64_t j = 0; j < c.columns; ++j) {
      for (int64_t i = 0; i < c.rows; ++i) {
        T sum = 0;
        for (int64_t k = 0; k < inner; ++k) sum += a.at<T>(matrix, i, k) * b.at<T>(matrix, k, j);
        T& result = c.at<T>(matrix, i, j);
        result = beta == 0 ? alpha * sum : alpha * sum + beta * result;
      }
    }
  }
}

}  // namespace

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  if (chosen_gpu() < 0) return CUBLAS_STATUS_NOT_INITIALIZED;
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

const char* cublasGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_INVALID_VALUE ? "CUBLAS_STATUS_INVALID_VALUE"
                                               : "CUBLAS_STATUS_NOT_SUPPORTED";
}

cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t handle, cublasOperation_t turn_a, cublasOperation_t turn_b, int m, int n, int k,
    const void* alpha, const void* a, cudaDataType type_a, int lda, long long stride_a,
    const void* b, cudaDataType type_b, int ldb, long long stride_b, const void* beta, void* c,
    cudaDataType type_c, int ldc, long long stride_c, int matrices, cublasComputeType_t arithmetic,
    cublasGemmAlgo_t /*algorithm*/) {
  if (planted("swapped_dims")) std::swap(m, n);
  const bool is_double = type_c == CUDA_R_64F;
  // Any other arithmetic may use TF32. The default stream would not be ordered with the backend's.
  if (type_a != type_c || type_b != type_c || (!is_double && type_c != CUDA_R_32F) ||
      arithmetic != (is_double ? CUBLAS_COMPUTE_64F_PEDANTIC : CUBLAS_COMPUTE_32F_PEDANTIC) ||
      !handle->stream)
    return CUBLAS_STATUS_NOT_SUPPORTED;
  const bool a_turns = turn_a != CUBLAS_OP_N;
  const bool b_turns = turn_b != CUBLAS_OP_N;
  const Operand left{a, a_turns, a_turns ? k : m, a_turns ? m : k, lda, stride_a};
  const Operand right{b, b_turns, b_turns ? n : k, b_turns ? k : n, ldb, stride_b};
  const Operand result{c, false, m, n, ldc, stride_c};
  if (std::min({m, n, k, matrices}) < 0 || !left.is_valid() || !right.is_valid() ||
      !result.is_valid() || (matrices > 1 && stride_c == 0))
    return CUBLAS_STATUS_INVALID_VALUE;
  const auto scalar = [&](const void* pointer) {
    return is_double ? *static_cast<const double*>(pointer) : *static_cast<const float*>(pointer);
  };
  enqueue(handle->stream, [=, scale = scalar(alpha), kept = scalar(beta)] {
    if (planted("endless_kernel")) return false;
    is_double ? multiply<double>(left, right, result, k, matrices, scale, kept)
              : multiply<float>(left, right, result, k, matrices, float(scale), float(kept));
    return true;
  });
  return CUBLAS_STATUS_SUCCESS;
}
