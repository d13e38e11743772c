set(PACKAGE_VERSION @VERSION@)

# As in Cargo: versions agree up to their first number that is not zero.
string(REGEX MATCH "^(0\\.)*[0-9]+" _series "${PACKAGE_VERSION}")
string(REGEX MATCH "^(0\\.)*[0-9]+" _wanted_series "${PACKAGE_FIND_VERSION}")
if(_series STREQUAL _wanted_series AND NOT PACKAGE_VERSION VERSION_LESS PACKAGE_FIND_VERSION)
  set(PACKAGE_VERSION_COMPATIBLE TRUE)
endif()
if(PACKAGE_VERSION VERSION_EQUAL PACKAGE_FIND_VERSION)
  set(PACKAGE_VERSION_EXACT TRUE)
endif()
