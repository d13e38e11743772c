//! How oxshmem's PEs find each other and learn that one has died.
