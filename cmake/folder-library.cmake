# A library of all the source files in the current folder and below it.
function(add_folder_library name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  add_library(${name} ${sources})
endfunction()
