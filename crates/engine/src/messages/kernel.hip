// The kernel that carries out a group of sends and receives.
//
// Each workgroup has a channel of its own to and from every PE of the node, and moves its share of
// every message. Fewer do so for the other PEs. A workgroup's leader polls all messages in turn and
// waits for no single one, so neither their order nor the size of the GPU can stall a group. All
// counts are in the heap, so a graph can replay it. Each has one writer.
//
// Both ends of a message first send a note: its size, and its place if that is in the heap. From the
// two notes they pick the same route:
//
//   small                 through the receiver's slots, without waiting for its note
//   sizes differ          nothing moves
//   dest is in the heap   the sender puts it there
//   source is             the receiver gets it from there
//   else                  through the slots, a piece at a time
//
// An end sends note n + 2 only after reading the other's n + 1, which follows the other's reading of
// note n. So two places for notes are enough.
// Compile with: -DOXSHMEM_NO_FLOAT16
#include <oxshmem/device/note.hpp>
#include <oxshmem/device/rma.hpp>

using namespace oxshmem;
using namespace oxshmem::device;

#define CALL "a send or receive"

constexpr uint64_t NOWHERE = ~uint64_t(0);

enum class Stage : uint8_t { Queued, Announced, AwaitsPeer, Matched, Done };

// What the leader knows of a message.
struct Progress {
  size_t at, end;  // The bytes that have yet to pass through slots.
  Stage stage;
  bool discards;
};

// What the whole workgroup does next: a transfer, and then the update of a word on the peer.
struct Step {
  enum Kind : uint8_t { Stop, Put, Get, Unpack } kind;
  SignalOp op;
  int pe;
  char* dest;
  const char* source;
  size_t bytes;
  uint64_t* signal;
  uint64_t value;
};

// The library's own context, so that its quiet completes nothing of the program's.
OXSHMEM_DEVICE ContextHandle own_context() { return {COLLECTIVE_CONTEXT, 0, 1, ~0u}; }

OXSHMEM_DEVICE bool has_reached(const uint64_t* word, uint64_t value) {
  return transport::load(word, 8) >= value;
}

OXSHMEM_OUT_OF_LINE void refuse_sizes(unsigned long long own, int pe, unsigned long long theirs) {
  OXSHMEM_FAIL(CALL, "this end has %llu bytes and that of PE %d has %llu: give both ends the same size", own, pe, theirs);
}

// One message, as this workgroup's leader sees it.
struct Channel {
  const MessengerState& messenger;
  const QueuedMessage message;
  Progress& progress;
  const ChannelSet set = message.is_inter_node ? messenger.inter_node : messenger.intra_node;

  OXSHMEM_DEVICE size_t index(unsigned peer) const { return size_t(blockIdx.x) * set.peers + peer; }
  OXSHMEM_DEVICE ChannelEnd& mine() const { return set.ends[2 * index(message.peer) + message.sends]; }
  // As a place on the peer.
  OXSHMEM_DEVICE ChannelEnd& theirs() const { return set.ends[2 * index(set.me) + !message.sends]; }
  OXSHMEM_DEVICE char* buffer() const { return static_cast<char*>(message.buffer); }
  OXSHMEM_DEVICE bool is_small(size_t bytes) const { return bytes <= set.small_bytes; }

  // Gives this workgroup its share of `bytes`, in whole pages.
  OXSHMEM_DEVICE void take_share(size_t bytes) const {
    const size_t each = ((bytes + set.workgroups - 1) / set.workgroups + 4095) / 4096 * 4096;
    progress.at = each * blockIdx.x < bytes ? each * blockIdx.x : bytes;
    progress.end = each < bytes - progress.at ? progress.at + each : bytes;
  }

  OXSHMEM_DEVICE void announce() const {
    const bool is_offered = !is_small(message.bytes) && is_symmetric(buffer(), message.bytes);
    // The peer may touch the buffer, so the stream's earlier stores there come before the note.
    const int pe = message.pe;
    if (is_offered) fence(CALL, own_context(), &pe);
    const uint64_t number = ++mine().messages;
    const uint64_t words[2] = {message.bytes, is_offered ? heap_offset(buffer()) : NOWHERE};
    ChannelNote& note = theirs().notes[number % 2];
    put_signal(CALL, Scope::Thread, own_context(), &note, words, sizeof words, &note.number, number,
               int(SignalOp::Set), pe, Completion::Blocking, {}, Owner::Library);
    if (message.sends && is_small(message.bytes)) take_share(message.bytes);
    progress.stage = Stage::Announced;
  }

  // Picks the route from the peer's note. It says whether that has given a step.
  OXSHMEM_DEVICE bool match(uint64_t number, Step& step) const {
    const ChannelNote& note = mine().notes[number % 2];
    const size_t bytes = shim::read(&note.bytes), sent = message.sends ? message.bytes : bytes;
    const uint64_t there = shim::read(&note.offset);
    progress.stage = Stage::Matched;
    progress.discards = bytes != message.bytes;
    if (progress.discards && blockIdx.x == 0) {
      if (!messenger.mismatches) refuse_sizes(message.bytes, message.pe, bytes);
      SizeMismatch& record = messenger.mismatches[2 * message.pe + message.sends];
      record = {record.count + 1, sent, message.sends ? bytes : message.bytes};
    }
    if (is_small(sent)) {
      if (!message.sends) take_share(sent);
      return false;
    }
    if (progress.discards) return false;

    take_share(sent);
    const bool is_offered = is_symmetric(buffer(), sent);
    if (!is_offered && there == NOWHERE) return false;
    const size_t at = progress.at, share = progress.end - at;
    progress.at = progress.end;
    if (message.sends ? there == NOWHERE : is_offered) {
      progress.stage = Stage::AwaitsPeer;
      return false;
    }
    char *const own = buffer() + at, *const remote = reinterpret_cast<char*>(state().heap) + there + at;
    step = {message.sends ? Step::Put : Step::Get, SignalOp::Set, message.pe,
            message.sends ? remote : own, message.sends ? own : remote, share, &theirs().moved, number};
    return true;
  }

  // Gives the next piece as a step, if there is a free slot to send it to, or a full one to unpack.
  OXSHMEM_DEVICE bool next_piece(Step& step) const {
    const uint64_t piece = mine().pieces, slot = piece % CHANNEL_SLOTS;
    const bool is_ready = message.sends ? piece < CHANNEL_SLOTS ||
                                              has_reached(&mine().emptied, piece + 1 - CHANNEL_SLOTS)
                                        : has_reached(&mine().filled[slot], piece + 1);
    if (!is_ready) return false;
    const size_t left = progress.end - progress.at, most = set.slot_bytes;
    const size_t bytes = left < most ? left : most;
    const unsigned sender = message.sends ? set.me : message.peer;
    char* const place = static_cast<char*>(set.slots) + (index(sender) * CHANNEL_SLOTS + slot) * most;
    if (message.sends) {
      step = {Step::Put, SignalOp::Set, message.pe, place, buffer() + progress.at, bytes,
              &theirs().filled[slot], piece + 1};
    } else {
      // A network may reorder two stores, and a link between GPUs may have no atomics.
      const bool adds = transport::uses_network(message.pe);
      step = {Step::Unpack, adds ? SignalOp::Add : SignalOp::Set, message.pe, buffer() + progress.at, place,
              progress.discards ? 0 : bytes, &theirs().emptied, adds ? 1 : piece + 1};
    }
    mine().pieces = piece + 1;
    progress.at += bytes;
    return true;
  }

  // Shows a report on a stuck job that the other end has not come to this message, or has stopped in it.
  OXSHMEM_DEVICE void show_wait(Note& note) const {
    const char* call = CALL;
    uint64_t wanted = mine().messages;
    const uint64_t* word = &mine().moved;
    if (progress.stage == Stage::Announced) {
      call = message.sends ? "a send that no receive has met" : "a receive that no send has met";
      word = &mine().notes[wanted % 2].number;
    } else if (progress.stage == Stage::Matched) {
      word = message.sends ? &mine().emptied : &mine().filled[mine().pieces % CHANNEL_SLOTS];
      wanted = mine().pieces + 1 - (message.sends ? CHANNEL_SLOTS : 0);
    }
    note.beat(call, word, 1, NumberKind::U64, Compare::Ge, wanted, transport::load(word, 8));
  }

  // Does what needs no waiting, and says whether that has given a step.
  OXSHMEM_DEVICE bool advance(Step& step) const {
    if (blockIdx.x >= set.workgroups) {
      progress.stage = Stage::Done;
      return false;
    }
    if (progress.stage == Stage::Queued) announce();
    const uint64_t number = mine().messages;
    if (progress.stage == Stage::Announced && progress.at == progress.end &&
        has_reached(&mine().notes[number % 2].number, number) && match(number, step)) {
      return true;
    }
    if (progress.at < progress.end) return next_piece(step);
    if (progress.stage == Stage::Matched ||
        (progress.stage == Stage::AwaitsPeer && has_reached(&mine().moved, number))) {
      progress.stage = Stage::Done;
    }
    return false;
  }
};

__global__ __launch_bounds__(512) void send_and_receive(MessengerState messenger, MessageGroup group) {
  __shared__ Progress progress[GROUP_MESSAGES];
  __shared__ Step step;
  const bool leader = is_leader(Scope::Workgroup);
  for (unsigned i = 0; leader && i < group.count; ++i) progress[i] = {};

  // Only the leader's copies count.
  unsigned next = 0, left = group.count, idle = 0;
  bool uses_network = false;
  Note note;
  for (;;) {
    if (leader) step.kind = Step::Stop;
    for (bool found = false; leader && !found && left > 0; next = (next + 1) % group.count) {
      const QueuedMessage message = group.messages[next];
      const Stage before = progress[next].stage;
      const bool is_queued = message.follows >= 0 && progress[message.follows].stage != Stage::Done;
      if (before != Stage::Done && !is_queued) {
        const Channel channel{messenger, message, progress[next]};
        uses_network |= blockIdx.x < channel.set.workgroups && transport::uses_network(message.pe);
        found = channel.advance(step);
        left -= progress[next].stage == Stage::Done;
      }
      if (found || progress[next].stage != before) {
        idle = 0;
        note.retract();
        note = {};
        shim::progress();
      } else if (++idle == group.count) {
        idle = 0;
        if (note.is_due()) {
          // A message that is queued behind another follows one that is not.
          unsigned first = 0;
          while (first < group.count && progress[first].stage == Stage::Done) ++first;
          if (first < group.count) {
            const QueuedMessage unmet = group.messages[first];
            Channel{messenger, unmet, progress[first]}.show_wait(note);
          }
        }
        transport::pause();
      }
    }
    group_sync(Scope::Workgroup);
    const Step now = step;
    if (now.kind == Step::Stop) break;
    if (now.kind == Step::Unpack) copy(Scope::Workgroup, now.dest, now.source, now.bytes);
    if (now.kind == Step::Get) {
      get(CALL, Scope::Workgroup, own_context(), now.dest, now.source, now.bytes, now.pe, Completion::Blocking);
    }
    put_signal(CALL, Scope::Workgroup, own_context(), now.kind == Step::Put ? now.dest : static_cast<void*>(now.signal),
               now.source, now.kind == Step::Put ? now.bytes : 0, now.signal, now.value, int(now.op), now.pe,
               Completion::NonBlocking, {}, Owner::Library);
  }
  // Frees the sources. Each transfer to a mapped PE has been released by its signal.
  if (uses_network) quiet(CALL, own_context(), nullptr);
}
