add_subdirectory(base)
add_subdirectory(tensor)
add_subdirectory(wire)
