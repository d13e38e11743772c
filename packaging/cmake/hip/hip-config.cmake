# hip::host, hip::device  HIP on CUDA and on the CPU device
#
# Where ROCm is installed, this gives way to its package, unless oshc++ builds for another device.

set(_oxshmem_options "")
if(CMAKE_CXX_COMPILER MATCHES "oshc\\+\\+$")
  separate_arguments(_oxshmem_options UNIX_COMMAND "${CMAKE_CXX_FLAGS}")
  execute_process(COMMAND "${CMAKE_CXX_COMPILER}" ${_oxshmem_options} --showme:compile
    OUTPUT_VARIABLE _oxshmem_options)
endif()
if(NOT _oxshmem_options MATCHES "oxshmem/portable")
  find_package(hip_of_rocm ${hip_FIND_VERSION} QUIET CONFIG NAMES hip PATHS ENV ROCM_PATH /opt/rocm)
endif()
unset(_oxshmem_options)

if(NOT hip_of_rocm_FOUND)
  include("${CMAKE_CURRENT_LIST_DIR}/../oxshmem/oxshmem-config.cmake")
  foreach(_oxshmem_target hip::host hip::device)
    if(NOT TARGET ${_oxshmem_target})
      add_library(${_oxshmem_target} INTERFACE IMPORTED)
      set_target_properties(${_oxshmem_target} PROPERTIES INTERFACE_LINK_LIBRARIES oxshmem::hip)
    endif()
  endforeach()
endif()
