# The client's part of `cmake --install`, for find_package(replayring).

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# The public headers, moved under replayring/ so that none can hide a user's own. Those of common/
# keep the place that they were released in, replayring/tensor/.
set(staged ${PROJECT_BINARY_DIR}/include/replayring)
set(client_headers batch call client connection epoch_reader options prefetcher table timeout
                   view writer)
set(common_headers base/errors base/mutex base/rope tensor/dtype tensor/key tensor/ragged
                   tensor/scalar tensor/schema tensor/tensor tensor/tensordict wire/envelope)
list(TRANSFORM client_headers PREPEND client/cpp/)
list(TRANSFORM common_headers PREPEND common/)
foreach(header IN LISTS client_headers common_headers ITEMS client/cpp/include/replayring/client)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header}.h)
  file(READ ${header}.h text)
  string(REGEX REPLACE "#include \"common/[a-z]+/" "#include \"replayring/tensor/" text "${text}")
  string(REPLACE "#include \"client/cpp/" "#include \"replayring/client/cpp/" text "${text}")
  string(REGEX REPLACE "^common/[a-z]+/" "tensor/" header ${header})
  string(REPLACE "client/cpp/include/replayring/" "" header ${header})
  file(CONFIGURE OUTPUT ${staged}/${header}.h CONTENT "${text}" @ONLY)
endforeach()
install(DIRECTORY ${staged} TYPE INCLUDE COMPONENT client)
install(DIRECTORY ${PROJECT_BINARY_DIR}/generated/replayring/v1
        DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/replayring COMPONENT client
        FILES_MATCHING PATTERN *.pb.h PATTERN *.grpc.pb.h EXCLUDE)

install(TARGETS replayring_client replayring_base replayring_tensor replayring_wire
                replayring_grpc_bytes replayring_proto
        EXPORT replayring COMPONENT client INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
set(package ${CMAKE_INSTALL_LIBDIR}/cmake/replayring)
install(EXPORT replayring NAMESPACE replayring:: FILE replayring-targets.cmake
        DESTINATION ${package} COMPONENT client)
write_basic_package_version_file(replayring-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/replayring-config.cmake cmake/client-dependencies.cmake
              ${PROJECT_BINARY_DIR}/replayring-config-version.cmake
        DESTINATION ${package} COMPONENT client)
