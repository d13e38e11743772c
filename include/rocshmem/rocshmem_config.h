/* The versions. */
#pragma once

/* The level of the OpenSHMEM specification, and then oxshmem's own version. */
#define ROCSHMEM_MAJOR_VERSION 1
#define ROCSHMEM_MINOR_VERSION 5
#define ROCSHMEM_VENDOR_MAJOR_VERSION 0
#define ROCSHMEM_VENDOR_MINOR_VERSION 1
#define ROCSHMEM_VENDOR_PATCH_VERSION 0
#define ROCSHMEM_VERSION "0.1.0"
#define ROCSHMEM_VENDOR_STRING "oxshmem " ROCSHMEM_VERSION
