// Reads views in the GPU shape. A work-item handles PACKETS packets, each of LANES consecutive
// positions, and neighbouring work-items handle neighbouring packets.

#include "view/view.cl"

// LANES elements, which come to 4, 8 or 16 bytes, as they lie in memory.
typedef struct {
  uint words[4];
} Packet;

// Where this work-item's packet number `packet` starts. It may be past the end.
INLINE Index PositionOf(Index begin, int packet) {
  return begin +
         (((Index)get_group_id(0) * PACKETS + packet) * GROUP_SIZE + (Index)get_local_id(0)) *
             LANES;
}

// The same, or a position that is safe to read if that is past the end.
INLINE Index PositionOrFirst(Index begin, Index end, int packet) {
  const Index position = PositionOf(begin, packet);
  return position < end ? position : begin;
}

// The element is in the low bits; those above it are arbitrary.
INLINE ulong LaneOf(const Packet* packet, int bytes, int lane) {
  const uint* word = packet->words + lane * bytes / 4;
  return bytes == 8 ? (ulong)word[1] << 32 | word[0] : word[0] >> (lane * bytes % 4 * 8);
}

// The lane, and the bits above the element, must be zero.
INLINE void SetLane(Packet* packet, int bytes, int lane, ulong bits) {
  uint* word = packet->words + lane * bytes / 4;
  word[0] |= (uint)bits << (lane * bytes % 4 * 8);
  if (bytes == 8) word[1] = bits >> 32;
}

// `position` is a multiple of LANES, here and in WritePacket.
INLINE Packet ReadPacket(global const uchar* data, int bytes, Index position) {
  global const uchar* source = data + (size_t)position * bytes;
  uint4 words = 0;
  if (LANES * bytes == 4) words.x = *(global const uint*)source;
  if (LANES * bytes == 8) words.xy = *(global const uint2*)source;
  if (LANES * bytes == 16) words = *(global const uint4*)source;
  return (Packet){{words.x, words.y, words.z, words.w}};
}

INLINE void WritePacket(global uchar* data, int bytes, Index position, Packet packet) {
  global uchar* target = data + (size_t)position * bytes;
  const uint4 words = (uint4)(packet.words[0], packet.words[1], packet.words[2], packet.words[3]);
  if (LANES * bytes == 4) *(global uint*)target = words.x;
  if (LANES * bytes == 8) *(global uint2*)target = words.xy;
  if (LANES * bytes == 16) *(global uint4*)target = words;
}

// Consecutive elements at any offset, from the aligned words that hold them.
INLINE Packet ReadRun(global const uchar* data, int bytes, Index offset) {
  const size_t address = (size_t)offset * bytes;
  global const uint* source = (global const uint*)(data + (address & ~(size_t)3));
  const uint shift = address % 4 * 8;
  const int count = LANES * bytes / 4;
  uint words[5];
#pragma unroll
  for (int i = 0; i < count; ++i) words[i] = source[i];
  words[count] = shift != 0 ? source[count] : 0;
  Packet packet = {{0}};
#pragma unroll
  for (int i = 0; i < count; ++i) packet.words[i] = ((ulong)words[i + 1] << 32 | words[i]) >> shift;
  return packet;
}

INLINE Packet ReadRepeated(global const uchar* data, int bytes, Index offset) {
  const ulong bits = ReadElement(data, bytes, offset);
  Packet packet = {{0}};
#pragma unroll
  for (int lane = 0; lane < LANES; ++lane) SetLane(&packet, bytes, lane, bits);
  return packet;
}

typedef struct {
  Index of[LANES];
} Offsets;

// The offsets of a packet's lanes, given that of the first. Lanes past `end` repeat the first.
INLINE Offsets OffsetsFrom(Index first, const View* view, Index position, Index end) {
  Offsets offsets;
#pragma unroll
  for (int lane = 0; lane < LANES; ++lane) offsets.of[lane] = first + lane * (Index)view->step;
#pragma unroll
  for (int i = 0; i < MAX_CARRIES; ++i) {
    if (i == (int)view->carries) break;
    const Carry carry = view->carry[i];
    const Index until = PositionsUntil(carry, position);
    if (until >= LANES) break;
    // A period of 16 or more carries once within a packet, just as a period of 16 would.
    const uint since = min((Index)carry.period, (Index)16) - until;
#pragma unroll
    for (int lane = 1; lane < LANES; ++lane) {
      offsets.of[lane] += ((since + lane) * carry.short_reciprocal >> 16) * (Index)carry.jump;
    }
  }
  if (end - position < LANES) {
#pragma unroll
    for (int lane = 1; lane < LANES; ++lane) {
      if (position + lane >= end) offsets.of[lane] = first;
    }
  }
  return offsets;
}

INLINE Packet Gather(global const uchar* data, int bytes, const Offsets* offsets) {
  Packet packet = {{0}};
#pragma unroll
  for (int lane = 0; lane < LANES; ++lane) {
    SetLane(&packet, bytes, lane, ReadElement(data, bytes, offsets->of[lane]));
  }
  return packet;
}

// The packet at `position`, which is before `end`, in as few loads as its layout allows.
INLINE Packet ReadView(global const uchar* data, int bytes, const View* view, Index position,
                       Index end) {
  const Index first = OffsetOf(view, position);
  if (RunLength(view, 0, position, end) >= LANES) {
    if ((Index)view->step == 0) return ReadRepeated(data, bytes, first);
    if ((Index)view->step == 1) return ReadRun(data, bytes, first);
  }
  const Offsets offsets = OffsetsFrom(first, view, position, end);
  return Gather(data, bytes, &offsets);
}
