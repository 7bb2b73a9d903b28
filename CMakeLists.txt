cmake_minimum_required(VERSION 3.25)
project(replayring VERSION 0.2.0 LANGUAGES C CXX)

option(REPLAYRING_BUILD_DAEMON "Build the daemon, and not only the C++ client" ${PROJECT_IS_TOP_LEVEL})
option(REPLAYRING_BUILD_TESTS "Build the tests and benchmarks" OFF)
option(REPLAYRING_UNITY_BUILD "Compile the files of each target as one" ON)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

find_program(CCACHE ccache)
if(CCACHE)
  # Checkouts in different folders then share compiled files.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
  add_compile_options(-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=)
endif()

# RE2's package turns this on. Where glibc has a libpthread, the second run of CMake would then change
# every file's flags.
set(THREADS_PREFER_PTHREAD_FLAG ON)
include(cmake/client-dependencies.cmake)
include(cmake/folder-library.cmake)

# Generated code comes before the warnings are turned on.
add_subdirectory(proto)

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers
                    $<$<CXX_COMPILER_ID:Clang>:-Wthread-safety>)
# GCC 12 gives false alarms in absl::InlinedVector and std::string, and takes the files of a unity
# build for headers.
add_compile_options("$<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized;-Wno-restrict;-Wno-subobject-linkage>")
include_directories(${PROJECT_SOURCE_DIR})
# Most of a file's time goes into the headers of protobuf, Abseil and gRPC, which this reads once.
set(CMAKE_UNITY_BUILD ${REPLAYRING_UNITY_BUILD})
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

add_subdirectory(common)
add_subdirectory(client/cpp)
include(cmake/install-client.cmake)

if(REPLAYRING_BUILD_DAEMON)
  find_package(CLI11 CONFIG REQUIRED)
  find_package(nlohmann_json CONFIG REQUIRED)
  find_package(OpenSSL REQUIRED)
  find_package(spdlog CONFIG REQUIRED)
  find_package(yaml-cpp CONFIG REQUIRED)
  pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
  # Its CMake package would also ask for the headers of curl and CivetWeb.
  pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-pull)
  add_subdirectory(server)
  include(cmake/install-daemon.cmake)
endif()

if(REPLAYRING_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
