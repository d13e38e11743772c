# oxshmem::oxshmem  the library and its headers
# oxshmem::hip      the same, and <hip/hip_runtime.h> under hipcc, nvcc or a plain C++ compiler

if(NOT TARGET oxshmem::oxshmem)
  get_filename_component(_oxshmem_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." REALPATH)

  add_library(oxshmem::oxshmem SHARED IMPORTED)
  set_target_properties(oxshmem::oxshmem PROPERTIES
    IMPORTED_LOCATION "${_oxshmem_prefix}/lib/liboxshmem.so"
    IMPORTED_SONAME liboxshmem.so
    INTERFACE_LINK_LIBRARIES "${_oxshmem_prefix}/lib/liboxshmem_openshmem.so"
    INTERFACE_INCLUDE_DIRECTORIES "${_oxshmem_prefix}/include")

  add_library(oxshmem::hip INTERFACE IMPORTED)
  set_target_properties(oxshmem::hip PROPERTIES
    INTERFACE_LINK_LIBRARIES oxshmem::oxshmem
    INTERFACE_COMPILE_FEATURES cxx_std_17
    INTERFACE_COMPILE_OPTIONS "$<$<COMPILE_LANGUAGE:CXX>:-fno-strict-aliasing>"
    INTERFACE_INCLUDE_DIRECTORIES "${_oxshmem_prefix}/include/oxshmem/portable")

  unset(_oxshmem_prefix)
endif()
