# What reads and writes text, apart from the command line itself.
add_library(replayring_settings
  config_file.cc json.cc memory_limit.cc stats_view.cc table_settings.cc text_file.cc yaml.cc)
target_link_libraries(replayring_settings
  PUBLIC replayring_table replayring_client $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>
  PRIVATE nlohmann_json::nlohmann_json absl::str_format)

add_executable(replayring
  flags.cc folder_commands.cc logging.cc main.cc process.cc remote_commands.cc secrets.cc serve.cc)
target_compile_definitions(replayring PRIVATE REPLAYRING_VERSION="${PROJECT_VERSION}")
target_link_libraries(replayring
  PRIVATE replayring_rpc replayring_settings CLI11::CLI11 spdlog::spdlog gRPC::gpr)
# They run once, and CLI11 is slow to optimise.
set_source_files_properties(flags.cc json.cc main.cc PROPERTIES COMPILE_OPTIONS -O0)
