if(NOT CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES $ENV{CUDAARCHS})  # CMake itself reads it only for a new build.
endif()
if(NOT CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)  # A100 and H100, and PTX for later cards.
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND CMAKE_CUDA_ARCHITECTURES 100-real 120-real)  # Blackwell: B200, and RTX 50.
  endif()
endif()
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
enable_language(CUDA)
if(CMAKE_CROSSCOMPILING)
  # These are the C and C++ libraries of nvcc's own g++, and not the target's.
  set(CMAKE_CUDA_IMPLICIT_LINK_LIBRARIES "")
  set(CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES ${CUDAToolkit_LIBRARY_DIR})
  # Random123 includes <iostream>, whose static object would need libstdc++ to be linked.
  set_source_files_properties(launch.cu PROPERTIES
    COMPILE_OPTIONS "-D_GLIBCXX_IOSTREAM;--pre-include=istream")
endif()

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

# A wheel has none of NVIDIA's code, and takes the runtime from where it finds cuBLAS.
if(SKBUILD)
  set(runtime Shared)
else()
  set(runtime Static)
endif()

shardcheck_module(cuda launch.cu module/launch.cpp)
target_link_libraries(shardcheck_cuda PRIVATE shardcheck_cuda_backend CUDA::cublas ${NCCL_LIBRARY})
# A call of a host function from a kernel is only a warning, and must be an error.
target_compile_options(shardcheck_cuda PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;SHELL:-Werror all-warnings>")
set_target_properties(shardcheck_cuda PROPERTIES
  CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY ${runtime} UNITY_BUILD OFF EXPORT_COMPILE_COMMANDS OFF
  CUDA_COMPILER_LAUNCHER "${CMAKE_CXX_COMPILER_LAUNCHER}")
