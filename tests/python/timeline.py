"""Reads a trace with Perfetto's own protobuf classes, and holds it to that format's rules."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

from google.protobuf.unknown_fields import UnknownFieldSet
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TracePacket, TrackEvent


@dataclass
class Slice:
    pe: int
    track: int
    category: str
    name: str
    depth: int
    begin: int
    end: int | None = None
    args: dict = field(default_factory=dict)


class Timeline:
    def __init__(self, path):
        self.slices, self.dropped, self.tracks = [], 0, {}
        self._pes, self._open = {}, defaultdict(list)
        self._interned, self._starts, self._ends = {}, {}, {}
        for packet in Trace.FromString(path.read_bytes()).packet:
            self._take(packet)
        # Perfetto pairs beginnings with ends in the order of time, which must give the same slices.
        ended = [it for it in self.slices if it.end is not None]
        assert all(it.begin <= it.end for it in ended)
        for one, other in pairwise(sorted(ended, key=lambda it: (it.track, it.depth, it.begin))):
            assert (one.track, one.depth) != (other.track, other.depth) or one.end <= other.begin
        assert self._starts.keys() == self._ends.keys()
        self.flows = [(signal, self._ends[id]) for id, signal in self._starts.items()]

    def find(self, **wanted):
        return [s for s in self.slices if all(getattr(s, k) == v for k, v in wanted.items())]

    def _take(self, packet):
        for message in packet, packet.track_event, packet.track_descriptor:
            assert not UnknownFieldSet(message)
        sequence = packet.trusted_packet_sequence_id
        if packet.sequence_flags & TracePacket.SEQ_INCREMENTAL_STATE_CLEARED:
            self._interned[sequence] = {}
        for table, entries in packet.interned_data.ListFields():
            self._interned[sequence] |= {(table.name, it.iid): it.name for it in entries}
        if packet.HasField("track_descriptor"):
            self._describe(packet.track_descriptor)
        if packet.HasField("track_event"):
            self._event(packet.track_event, packet.timestamp, self._interned.get(sequence))

    def _describe(self, track):
        assert track.uuid not in self.tracks
        self.tracks[track.uuid] = track.thread.thread_name or track.name
        if track.HasField("process"):
            pe = int(track.process.process_name.removeprefix("PE "))
            self._pes[track.uuid] = self._pes["pid", track.process.pid] = pe
        elif track.HasField("thread"):
            self._pes[track.uuid] = self._pes["pid", track.thread.pid]
        elif track.parent_uuid:
            self._pes[track.uuid] = self._pes[track.parent_uuid]

    def _event(self, event, time, interned):
        track, stack = event.track_uuid, self._open[event.track_uuid]
        args = {
            it.name or interned["debug_annotation_names", it.name_iid]: getattr(
                it, it.WhichOneof("value")
            )
            for it in event.debug_annotations
        }
        if event.type == TrackEvent.TYPE_SLICE_BEGIN:
            category = interned["event_categories", event.category_iids[0]]
            name = interned["event_names", event.name_iid]
            stack.append(Slice(self._pes[track], track, category, name, len(stack), time))
            self.slices.append(stack[-1])
            self._starts |= dict.fromkeys(event.flow_ids, stack[-1])
        elif event.type == TrackEvent.TYPE_SLICE_END:
            self._ends |= dict.fromkeys(event.terminating_flow_ids, stack[-1])
            stack[-1].args = args
            stack.pop().end = time
        elif event.name == "dropped events":
            self.dropped += args["count"]
