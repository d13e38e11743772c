# roc::rocshmem  oxshmem, under the name that rocSHMEM's users link against

include("${CMAKE_CURRENT_LIST_DIR}/../oxshmem/oxshmem-config.cmake")

if(NOT TARGET roc::rocshmem)
  add_library(roc::rocshmem INTERFACE IMPORTED)
  set_target_properties(roc::rocshmem PROPERTIES INTERFACE_LINK_LIBRARIES oxshmem::hip)
endif()
