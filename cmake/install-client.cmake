# The client's part of `cmake --install`, for find_package(replayring).

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# The public headers, moved under replayring/ so that "tensor/" cannot hide a user's own folder.
set(staged ${PROJECT_BINARY_DIR}/include/replayring)
set(client_headers batch client connection options prefetcher table timeout writer)
set(tensor_headers dtype envelope errors key mutex rope scalar schema tensor tensordict)
list(TRANSFORM client_headers PREPEND client/cpp/)
list(TRANSFORM tensor_headers PREPEND tensor/)
foreach(header IN LISTS client_headers tensor_headers ITEMS client/cpp/include/replayring/client)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header}.h)
  file(READ ${header}.h text)
  string(REGEX REPLACE "#include \"(client/cpp|tensor)/" "#include \"replayring/\\1/" text "${text}")
  string(REPLACE "client/cpp/include/replayring/" "" header ${header})
  file(CONFIGURE OUTPUT ${staged}/${header}.h CONTENT "${text}" @ONLY)
endforeach()
install(DIRECTORY ${staged} TYPE INCLUDE COMPONENT client)
install(DIRECTORY ${PROJECT_BINARY_DIR}/generated/replayring/v1
        DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/replayring COMPONENT client
        FILES_MATCHING PATTERN *.pb.h PATTERN *.grpc.pb.h EXCLUDE)

install(TARGETS replayring_client replayring_tensor replayring_grpc_bytes replayring_proto
        EXPORT replayring COMPONENT client INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
set(package ${CMAKE_INSTALL_LIBDIR}/cmake/replayring)
install(EXPORT replayring NAMESPACE replayring:: FILE replayring-targets.cmake
        DESTINATION ${package} COMPONENT client)
write_basic_package_version_file(replayring-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/replayring-config.cmake cmake/client-dependencies.cmake
              ${PROJECT_BINARY_DIR}/replayring-config-version.cmake
        DESTINATION ${package} COMPONENT client)
