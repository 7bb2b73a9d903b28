# What the client needs, both here and where it is installed.

find_package(Threads REQUIRED)
find_package(absl CONFIG REQUIRED)
# Newer Protobuf needs its CONFIG package, which Debian does not ship.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf MODULE REQUIRED)
endif()
find_package(gRPC CONFIG REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(replayring_codecs REQUIRED IMPORTED_TARGET liblz4 libzstd)
