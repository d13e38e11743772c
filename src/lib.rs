//! GPU-centric OpenSHMEM.
