add_library(replayring_settings memory_limit.cc)
target_link_libraries(replayring_settings PUBLIC absl::strings)

add_executable(replayring folder_commands.cc main.cc process.cc serve.cc)
target_compile_definitions(replayring PRIVATE REPLAYRING_VERSION="${PROJECT_VERSION}")
target_link_libraries(replayring
  PRIVATE replayring_rpc replayring_settings replayring_client CLI11::CLI11 spdlog::spdlog)
