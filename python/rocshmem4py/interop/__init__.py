"""Symmetric memory as the tensors of other libraries. Importing a module imports its library."""
