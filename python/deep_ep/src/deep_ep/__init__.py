"""Expert-parallel dispatch and combine with DeepEP's interface, on oxshmem. See docs/moe.md."""

from ._arguments import Error, topk_idx_t
from ._buffer import Buffer
from ._config import Config
from ._elastic import ElasticBuffer, EPHandle
from ._events import EventHandle, EventOverlap

# That of the interface. The distribution has oxshmem's.
__version__ = "2.1.0+oxshmem"

__all__ = [
    "Buffer",
    "Config",
    "EPHandle",
    "ElasticBuffer",
    "Error",
    "EventHandle",
    "EventOverlap",
    "topk_idx_t",
]
