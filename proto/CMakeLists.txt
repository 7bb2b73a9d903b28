set(generated ${PROJECT_BINARY_DIR}/generated)
set(out ${generated}/replayring/v1)
set(protos replayring/v1/tensor.proto replayring/v1/table.proto replayring/v1/service.proto)
set(message_sources ${out}/tensor.pb.cc ${out}/table.pb.cc ${out}/service.pb.cc)

file(MAKE_DIRECTORY ${generated})
add_custom_command(
  OUTPUT ${message_sources} ${out}/tensor.pb.h ${out}/table.pb.h ${out}/service.pb.h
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
target_include_directories(replayring_proto SYSTEM PUBLIC ${generated})
target_link_libraries(replayring_proto PUBLIC protobuf::libprotobuf)

add_library(replayring_service ${out}/service.grpc.pb.cc)
target_link_libraries(replayring_service PUBLIC replayring_proto gRPC::grpc++)

add_custom_command(
  OUTPUT ${generated}/replayring/disk/format.pb.cc ${generated}/replayring/disk/format.pb.h
  COMMAND protobuf::protoc --cpp_out=${generated} replayring/disk/format.proto
  DEPENDS replayring/disk/format.proto ${protos}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
add_library(replayring_format ${generated}/replayring/disk/format.pb.cc)
target_link_libraries(replayring_format PUBLIC replayring_proto)
