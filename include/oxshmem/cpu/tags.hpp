// Generated from crates/core/src/probe.rs. Do not edit.

#pragma once

#include <stdint.h>

namespace oxshmem {
namespace probe {

/// What is told, and its words. A *key* is an address, or a number with its top bit set.
enum class Tag : uint32_t {
  /// Address, length: text for the thread's next record.
  Text,
  /// PE, PEs, heap's address and size, seed. The probe adds its process and if it is instrumented.
  Join,
  /// The PE has made its last operation.
  Leave,
  /// The PE's threads synchronise in ways that the probe cannot see.
  Opaque,
  /// The job's threads no longer run one at a time.
  Unserialized,
  /// Address, size, address in the heap: the program's variables.
  Statics,
  /// Base, start, end, and whether the text is the image itself and not its path.
  Module,
  /// Id, line, return addresses. The text is the call's name, a zero byte, and a file.
  Site,
  /// The process is about to end.
  Dies,
  /// Address, size, stride, count, whether it writes: the program's own accesses.
  Access,
  /// Address, size, whether it writes: the library reads or writes for the program.
  Copy,
  /// Address, size: the program frees memory.
  Free,
  /// Key, count: the memory or the keys no longer exist.
  Forget,
  /// Key.
  Release,
  /// Key.
  Acquire,
  /// A processor's fence.
  Publish,
  /// Key: the thread begins, after what was released there.
  Begin,
  /// The thread ends.
  End,
  /// The thread keeps reading one place.
  Spin,
  /// Serial, context, PE, offset, buffer, size, whether it blocks, signal's offset plus one, operator.
  Put,
  /// The same, with no signal.
  Get,
  /// The same, with no signal. The buffer takes the old value later, or is zero.
  Atomic,
  /// Serial, start, end: bytes of a put land.
  Land,
  /// Serial, whether the word changes: an atomic or a signal lands.
  Update,
  /// Context, PE plus one or zero.
  Fence,
  /// The same.
  Quiet,
  /// Address, size, value: a wait, a test or an atomic load reads a word.
  Load,
  /// Comparison, value, kind of number: what is wanted of the next `Load`.
  Wants,
  /// A wait begins.
  Waiting,
  /// It ends.
  Waited,
  /// A poll of the thread's has failed.
  Idle,
  /// Team, start, stride, size, `CollectiveKind`, bytes, detail, context to complete: a collective
  /// begins. An allocation's detail is the alignment, and a free's is the block's offset.
  Collective,
  /// Address, size, whether it is written: a buffer of that collective, or the block that it
  /// allocates. A collect leaves out the size of its destination.
  Uses,
  /// The collective ends.
  CollectiveEnd,
  /// Offset: the thread asks for a lock. Until `Show`, its calls are the library's own.
  Locking,
  /// Offset: it has the lock.
  Locked,
  /// Offset: it lets go of the lock. Until `Show`, its calls are the library's own.
  Unlocking,
  /// Ends `Hide`, `Locking` or `Unlocking`.
  Show,
  /// Key: a stream is given work.
  Queued,
  /// Key: the stream begins it.
  Start,
  /// Key: the stream has done it.
  Done,
  /// Key: a grid begins.
  Launch,
  /// Key: it has ended.
  Launched,
  /// The grid's key, the workgroup's number, its lanes, a wave's lanes.
  Group,
  /// Address and size of its lanes' stacks: the workgroup has ended.
  GroupEnd,
  /// All its lanes synchronise.
  Barrier,
  /// Wave, mask, whether no other lane of it is left: lanes of a wave synchronise.
  Wave,
  /// Key, rank: the PE has that rank in the teams whose start is that key, and whose stride is zero.
  Member,
  /// Address, length or zero for a C string: the name of the thread's next calls. From here on,
  /// tags are for the probe alone.
  Call,
  /// Until `Show`, the lane's calls and accesses are the library's own.
  Hide,
  /// Line, and the file's address and length: where an interpreter makes its next calls.
  Source,
  /// Lane, top of its stack: it runs next. With no words, no lane does.
  Lane,
  /// Until `Unfreeze` no other thread of the job tells anything.
  Freeze,
  /// See `Freeze`.
  Unfreeze,
  /// Until `GiveRing` the lane is alone at the command ring, and its accesses do not count.
  TakeRing,
  /// See `TakeRing`.
  GiveRing,
  /// Until `Unmute` the thread's frees, locks and new threads are the library's own.
  Mute,
  /// See `Mute`.
  Unmute,
  /// Address and length of a loaded library's path, and then of its image.
  Image,
  /// It gives whether kernels are to be compiled with instrumentation.
  Instruments,
  /// Number: that program of an interpreted grid runs next, as a workgroup of one lane on a thread
  /// of its own. With no words, none does.
  Program,
};

}  // namespace probe
}  // namespace oxshmem
