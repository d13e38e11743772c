# Any version is served. The search for ROCm's own package, in hip-config.cmake, passes this one by.
set(PACKAGE_VERSION_COMPATIBLE TRUE)
if(NOT PACKAGE_FIND_NAME STREQUAL "hip" AND NOT PACKAGE_FIND_NAME STREQUAL "HIP")
  set(PACKAGE_VERSION_UNSUITABLE TRUE)
endif()
