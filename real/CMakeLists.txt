option(SHARDCHECK_MPI "Build --backend host, if MPI is found" ON)
option(SHARDCHECK_CUDA "Build --backend cuda, if nvcc and NCCL are found" ON)

file(GLOB sources CONFIGURE_DEPENDS transport/*.cpp real_backend.cpp job/*.cpp conform/*.cpp)
add_library(shardcheck_real STATIC ${sources})
target_link_libraries(shardcheck_real PUBLIC shardcheck_sim)
target_precompile_headers(shardcheck_real REUSE_FROM shardcheck_precompiled)
shardcheck_optimise_lightly(shardcheck_real)

# Apart from the rest, so that the tests can link the CUDA backend in directly, over a double.
add_library(shardcheck_modules OBJECT modules.cpp)
target_link_libraries(shardcheck_modules PUBLIC shardcheck_real ${CMAKE_DL_LIBS})

if(NOT SHARDCHECK_HIDE_SYMBOLS)
  set(SHARDCHECK_HIDE_SYMBOLS --exclude-libs,ALL)
endif()

# libshardcheck_BACKEND.so, which the program loads on demand.
function(shardcheck_module backend)
  add_library(shardcheck_${backend} MODULE ${ARGN})
  # Otherwise CMake pads the search path with empty entries, which mean the current folder.
  set_target_properties(shardcheck_${backend} PROPERTIES BUILD_WITH_INSTALL_RPATH ON
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} INSTALL_RPATH_USE_LINK_PATH ON)
  target_link_options(shardcheck_${backend} PRIVATE LINKER:--no-undefined,${SHARDCHECK_HIDE_SYMBOLS})
  target_link_libraries(shardcheck_${backend} PRIVATE shardcheck_core)
  install(TARGETS shardcheck_${backend} DESTINATION lib/shardcheck)
endfunction()

if(SHARDCHECK_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI QUIET COMPONENTS CXX)
endif()
if(SHARDCHECK_MPI AND MPI_CXX_FOUND)
  shardcheck_module(loopback mpi/loopback.cpp)
  shardcheck_module(host mpi/mpi_wire.cpp)
  target_link_libraries(shardcheck_host PRIVATE MPI::MPI_CXX)
  set_target_properties(shardcheck_host PROPERTIES MPI_HEADERS "${MPI_CXX_INCLUDE_DIRS}")
else()
  message(STATUS "Building without MPI: there will be no --backend host")
endif()

if(SHARDCHECK_CUDA)
  find_package(CUDAToolkit 12 QUIET)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ENV NCCL_HOME
    PATH_SUFFIXES include)
  find_library(NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR} ENV NCCL_HOME PATH_SUFFIXES lib)
endif()
if(SHARDCHECK_CUDA AND CUDAToolkit_NVCC_EXECUTABLE AND NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
  add_subdirectory(cuda)
else()
  message(STATUS "Building without CUDA and NCCL: there will be no --backend cuda")
endif()
