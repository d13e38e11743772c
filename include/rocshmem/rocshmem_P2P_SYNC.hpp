// A part of the interface, by rocSHMEM's name for it. Each such header gives the whole.
#include <rocshmem/rocshmem.hpp>
