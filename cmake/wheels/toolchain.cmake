# Cross-compiles with zig, which brings libc++ and each system's C library: see scripts/wheels.
# WHEEL_PLATFORM is a folder that is named as the wheel's tag, and has its compilers and libraries.
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES WHEEL_PLATFORM)
cmake_path(GET WHEEL_PLATFORM FILENAME tag)
cmake_path(GET WHEEL_PLATFORM PARENT_PATH work)

string(REGEX MATCH "(x86_64|aarch64|arm64)$" CMAKE_SYSTEM_PROCESSOR ${tag})
if(tag MATCHES "^macosx")
  set(CMAKE_SYSTEM_NAME Darwin)
  set(CMAKE_INSTALL_NAME_TOOL false)  # CMake wants one, but only shared libraries would use it.
else()
  set(CMAKE_SYSTEM_NAME Linux)
  set(first_objects ${WHEEL_PLATFORM}/libraries/lib/type_names.o)
endif()

set(CMAKE_CXX_COMPILER ${WHEEL_PLATFORM}/clang++)
set(CMAKE_AR ${WHEEL_PLATFORM}/ar CACHE FILEPATH "")
set(CMAKE_RANLIB ${WHEEL_PLATFORM}/ranlib CACHE FILEPATH "")
set(CMAKE_CXX_COMPILER_LAUNCHER env)  # Not ccache, as zig has a cache of its own.
set(CMAKE_DISABLE_PRECOMPILE_HEADERS ON)
set(CMAKE_CXX_FLAGS_INIT -g0)
set(SHARDCHECK_MORE_AVX512_OPTIONS -mevex512)  # zig turns off each feature that is not named.
# Its linker has no --exclude-libs. NCCL must not find our C++ runtime in place of its own.
set(SHARDCHECK_HIDE_SYMBOLS --version-script,${CMAKE_CURRENT_LIST_DIR}/module.map)
set(CMAKE_EXE_LINKER_FLAGS_INIT "-s ${first_objects}")
set(CMAKE_MODULE_LINKER_FLAGS_INIT "-s ${first_objects}")

# Nothing may come from /usr, whose headers and libraries are those of this machine's glibc.
set(CMAKE_FIND_ROOT_PATH ${WHEEL_PLATFORM}/libraries ${work}/headers/usr ${CUDAToolkit_ROOT})
foreach(kind INCLUDE LIBRARY PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()
set(Boost_NO_BOOST_CMAKE ON)
file(GLOB fmt_DIR ${work}/headers/usr/lib/*/cmake/fmt)
