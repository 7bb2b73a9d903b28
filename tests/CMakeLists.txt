find_package(GTest CONFIG REQUIRED)

# Tests are many lines that run briefly, so they are compiled for a quick build.
add_library(test_support INTERFACE)
target_link_libraries(test_support INTERFACE GTest::gmock GTest::gtest_main)
target_compile_options(test_support INTERFACE $<$<CXX_COMPILER_ID:GNU>:-O0>)

add_library(fixtures
  fuzz/folder.cc fuzz/frames.cc fuzz/request_seeds.cc fuzz/requests.cc fuzz/targets.cc
  persistence/fake_folder.cc table/test_table.cc)
target_link_libraries(fixtures PUBLIC replayring_transport replayring_settings GTest::gmock)
target_compile_options(fixtures PRIVATE $<$<CXX_COMPILER_ID:GNU>:-O0>)

file(GLOB unit_test_sources CONFIGURE_DEPENDS */*_test.cc)
list(FILTER unit_test_sources EXCLUDE REGEX "/client/[a-z_]+.cc$")
add_executable(unit_tests
  table/film.cc table/model.cc table/model_checks.cc table/queue_model.cc table/random_changes.cc
  table/view_model.cc ${unit_test_sources})
target_link_libraries(unit_tests PRIVATE fixtures test_support)
target_compile_definitions(unit_tests PRIVATE SOURCE_PATH="${PROJECT_SOURCE_DIR}")
add_test(NAME unit COMMAND unit_tests --gtest_brief=1)
set_tests_properties(unit PROPERTIES LABELS unit)

add_executable(client_tests
  client/client_test.cc client/daemon_process.cc client/local_channel_test.cc client/shards_test.cc
  client/views_test.cc)
target_link_libraries(client_tests PRIVATE replayring::client nlohmann_json::nlohmann_json test_support)
target_compile_definitions(client_tests PRIVATE
  DAEMON_PATH="$<TARGET_FILE:replayring>" VECTORS_PATH="${CMAKE_CURRENT_SOURCE_DIR}/vectors")
add_dependencies(client_tests replayring)
add_test(NAME client COMMAND client_tests --gtest_brief=1)

add_executable(tensordict_driver parity/tensordict_driver.cc)
target_link_libraries(tensordict_driver PRIVATE replayring_wire)

add_executable(bench_peer bench/bare_grpc.cc bench/peer.cc)
target_link_libraries(bench_peer PRIVATE replayring::client replayring_stubs replayring_grpc_bytes)
add_executable(bench_limit bench/limit.cc)

add_executable(interop_peer scenarios/peer.cc scenarios/peer_data.cc)
target_link_libraries(interop_peer PRIVATE replayring::client nlohmann_json::nlohmann_json)

# Every build compiles it, and the one with libFuzzer's instrumentation links it.
add_library(fuzzer_entry OBJECT fuzz/fuzzer.cc)
target_link_libraries(fuzzer_entry PUBLIC fixtures)
if(CMAKE_CXX_FLAGS MATCHES fuzzer-no-link)
  add_executable(fuzzer)
  target_link_libraries(fuzzer PRIVATE fuzzer_entry -fsanitize=fuzzer)
endif()
