"""rocSHMEM's host calls. It is a package so that it can carry type stubs."""

from ._rocshmem4py import *
from ._rocshmem4py import __all__ as __all__
