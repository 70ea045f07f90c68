if(NOT CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)  # A100 and H100, and PTX for later cards.
endif()
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
enable_language(CUDA)

# Plain C++ against the real headers. The tests link the same objects to a double of the libraries.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(shardcheck_cuda_backend OBJECT ${sources})
target_include_directories(shardcheck_cuda_backend SYSTEM PUBLIC
  ${CUDAToolkit_INCLUDE_DIRS} ${NCCL_INCLUDE_DIR})
target_link_libraries(shardcheck_cuda_backend PUBLIC shardcheck_core)
target_precompile_headers(shardcheck_cuda_backend REUSE_FROM shardcheck_precompiled)
shardcheck_optimise_lightly(shardcheck_cuda_backend)

# CMake learnt how to ask nvcc for C++20 only in 3.25.2.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)

shardcheck_module(cuda launch.cu)
target_link_libraries(shardcheck_cuda PRIVATE shardcheck_cuda_backend CUDA::cublas ${NCCL_LIBRARY})
# A call of a host function from a kernel is only a warning, and must be an error.
target_compile_options(shardcheck_cuda PRIVATE --fmad=false "SHELL:-Werror all-warnings")
set_target_properties(shardcheck_cuda PROPERTIES
  CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY Static EXPORT_COMPILE_COMMANDS OFF
  CUDA_COMPILER_LAUNCHER "${CMAKE_CXX_COMPILER_LAUNCHER}")
