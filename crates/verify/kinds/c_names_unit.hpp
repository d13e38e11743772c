// The unit that defines the device calls under their C names, for c_names.hip to link against.
// Of the thousands of typed names it keeps those for int, which makes it quick to compile.
#define OXSHMEM_C_NAMES
#define OXSHMEM_INTEGER_TYPES(X) X(int_, int)
#define OXSHMEM_FLOAT_TYPES(X)

#include <rocshmem/rocshmem.hpp>
