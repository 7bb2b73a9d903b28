include(${CMAKE_CURRENT_LIST_DIR}/client-dependencies.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/replayring-targets.cmake)
