# What reads and writes text, apart from the command line itself.
add_library(replayring_settings
  columns.cc config_file.cc default_values.cc elements.cc json.cc memory_limit.cc option_values.cc
  record_keys.cc stats_view.cc table_settings.cc text_file.cc yaml.cc)
target_link_libraries(replayring_settings
  PUBLIC replayring_table replayring_client $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>
  PRIVATE nlohmann_json::nlohmann_json absl::str_format)

add_executable(replayring
  flags.cc folder_commands.cc gateway_command.cc logging.cc main.cc process.cc remote_commands.cc
  secrets.cc serve.cc table_commands.cc)
target_compile_definitions(replayring PRIVATE REPLAYRING_VERSION="${PROJECT_VERSION}")
target_link_libraries(replayring
  PRIVATE replayring_gateway replayring_settings CLI11::CLI11 spdlog::spdlog gRPC::gpr)

# This code runs once, and CLI11 and the JSON library are slow to optimise. It must not be -O0: the
# linker takes these files' copies of shared templates for the whole daemon.
target_compile_options(replayring_settings PRIVATE -O1)
target_compile_options(replayring PRIVATE -O1)

# Debian 12's Abseil has no log.
if(TARGET absl::log_initialize)
  target_link_libraries(replayring PRIVATE absl::log_initialize absl::log_globals absl::log_sink_registry)
endif()
