add_library(replayring_settings memory_limit.cc units.cc)
target_link_libraries(replayring_settings PUBLIC replayring_tensor absl::str_format)

add_executable(replayring main.cc serve.cc)
target_compile_definitions(replayring PRIVATE REPLAYRING_VERSION="${PROJECT_VERSION}")
target_link_libraries(replayring
  PRIVATE replayring_rpc replayring_settings CLI11::CLI11 spdlog::spdlog)
