set(generated ${PROJECT_BINARY_DIR}/generated)
set(out ${generated}/replayring/v1)
set(protos tensor table shard service)
list(TRANSFORM protos REPLACE ".+" "${out}/\\0.pb.cc" OUTPUT_VARIABLE message_sources)
list(TRANSFORM protos REPLACE ".+" "${out}/\\0.pb.h" OUTPUT_VARIABLE message_headers)
list(TRANSFORM protos REPLACE ".+" "replayring/v1/\\0.proto")

file(MAKE_DIRECTORY ${generated})
add_custom_command(
  OUTPUT ${message_sources} ${message_headers}
  COMMAND protobuf::protoc --cpp_out=${generated} ${protos}
  DEPENDS ${protos}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
add_custom_command(
  OUTPUT ${out}/service.grpc.pb.cc ${out}/service.grpc.pb.h
  COMMAND protobuf::protoc --grpc_out=${generated}
          --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>
          replayring/v1/service.proto
  DEPENDS ${protos}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})

add_library(replayring_proto ${message_sources})
target_include_directories(replayring_proto SYSTEM PUBLIC $<BUILD_INTERFACE:${generated}>)
target_link_libraries(replayring_proto PUBLIC protobuf::libprotobuf)

add_library(replayring_stubs ${out}/service.grpc.pb.cc)
target_link_libraries(replayring_stubs PUBLIC replayring_proto gRPC::grpc++)

add_custom_command(
  OUTPUT ${generated}/replayring/disk/format.pb.cc ${generated}/replayring/disk/format.pb.h
  COMMAND protobuf::protoc --cpp_out=${generated} replayring/disk/format.proto
  DEPENDS replayring/disk/format.proto ${protos}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
add_library(replayring_format ${generated}/replayring/disk/format.pb.cc)
target_link_libraries(replayring_format PUBLIC replayring_proto)
