// Reads views in the GPU shape. A work-item fills packets of LANES consecutive positions,
// and it has PACKETS of them in flight at once. Neighbouring work-items take neighbouring packets.

#include "primitives/view/offsets.cl"

#define MAX_WORDS (kMaxPacketBytes / 4)
// With elements repeated this often, most warps meet no carry. Measured on an H100.
#define LONG_STRETCH (64 * LANES)

// LANES elements as they lie in memory. Words beyond them are arbitrary.
typedef struct {
  uint words[MAX_WORDS];
} Packet;

// Where this work-item's packet number `packet` starts. It may be past the end.
INLINE Index PositionOf(const GpuTile* tile, int packet) {
  const Index flat = (Index)get_global_id(0) * LANES;
  return (Index)tile->begin + flat +
         CarriesBefore(tile->spacing, flat) * (Index)tile->spacing.jump +
         packet * (Index)tile->spacing.period;
}

// The same, or a position that is safe to read if that is past the end.
INLINE Index ReadablePosition(const GpuTile* tile, int packet) {
  const Index position = PositionOf(tile, packet);
  return position < (Index)tile->end ? position : (Index)tile->begin;
}

// The element is in the low bits; those above it are arbitrary.
INLINE ulong LaneOf(const Packet* packet, int bytes, int lane) {
  const uint* word = packet->words + lane * bytes / 4;
  return bytes == 8 ? (ulong)word[1] << 32 | word[0] : word[0] >> (lane * bytes % 4 * 8);
}

// clang-format off
#define LANE_AS(type, packet, lane) \
  ((union { ulong bits; type value; }){LaneOf(packet, sizeof(type), lane)}.value)
// clang-format on

// The lane, and the bits above the element, must be zero.
INLINE void SetLane(Packet* packet, int bytes, int lane, ulong bits) {
  uint* word = packet->words + lane * bytes / 4;
  word[0] |= (uint)bits << (lane * bytes % 4 * 8);
  if (bytes == 8) word[1] = bits >> 32;
}

// Here and in WritePacket, `position` is a multiple of LANES and a packet is at most 16 bytes.
INLINE Packet ReadPacket(global const uchar* data, int bytes, Index position) {
  global const uchar* source = data + (size_t)position * bytes;
  uint4 words = 0;
  if (LANES * bytes == 1) words.x = *source;
  if (LANES * bytes == 2) words.x = *(global const ushort*)source;
  if (LANES * bytes == 4) words.x = *(global const uint*)source;
  if (LANES * bytes == 8) words.xy = *(global const uint2*)source;
  if (LANES * bytes == 16) words = *(global const uint4*)source;
  // If the zeros were left implicit, the compiler would make a loop of them that Oclgrind cannot
  // run.
  return (Packet){{words.x, words.y, words.z, words.w, 0, 0, 0, 0}};
}

INLINE void WritePacket(global uchar* data, int bytes, Index position, Packet packet) {
  global uchar* target = data + (size_t)position * bytes;
  const uint4 words = (uint4)(packet.words[0], packet.words[1], packet.words[2], packet.words[3]);
  if (LANES * bytes == 1) *target = words.x;
  if (LANES * bytes == 2) *(global ushort*)target = words.x;
  if (LANES * bytes == 4) *(global uint*)target = words.x;
  if (LANES * bytes == 8) *(global uint2*)target = words.xy;
  if (LANES * bytes == 16) *(global uint4*)target = words;
}

// `size` bytes at any address, from the aligned words that hold them.
INLINE Packet ReadBytes(global const uchar* data, size_t address, uint size) {
  global const uint* source = (global const uint*)(data + (address & ~(size_t)3));
  const uint skipped = address % 4;
  Packet packet;
  uint word = source[0];
#pragma unroll
  for (uint i = 0; i < MAX_WORDS; ++i) {
    const uint next = 4 * (i + 1) < skipped + size ? source[i + 1] : 0;
    packet.words[i] = ((ulong)next << 32 | word) >> 8 * skipped;
    word = next;
  }
  return packet;
}

INLINE Packet ReadRepeated(global const uchar* data, int bytes, Index offset) {
  const ulong bits = ReadElement(data, bytes, offset);
  Packet packet = {{0}};
#pragma unroll
  for (int lane = 0; lane < LANES; ++lane) SetLane(&packet, bytes, lane, bits);
  return packet;
}

// Hexadecimal digit i is how often `carry` occurs between `position` and i positions later.
INLINE ulong CarriesByLane(Carry carry, Index position) {
  const Index until = PositionsUntil(carry, position);
  return until < LANES ? carry.ramp << 4 * until : 0;
}

// Byte i of the result is the byte of the first two words that digit i of `digits` names.
INLINE uint PickBytes(const Packet* source, uint digits) {
  uint picked = 0;
#ifdef NVIDIA_PTX
  __asm__("prmt.b32 %0, %1, %2, %3;"
          : "=r"(picked)
          : "r"(source->words[0]), "r"(source->words[1]), "r"(digits));
#else
  for (int i = 0; i < 4; ++i) {
    picked |= (uint)(LaneOf(source, 8, 0) >> 8 * (digits >> 4 * i & 7) & 0xff) << 8 * i;
  }
#endif
  return picked;
}

// Consecutive elements of 1 or 2 bytes, each repeated until the next carry, as a mask is over the
// channels of a pixel. They fill two words at most.
INLINE Packet ReadStretched(global const uchar* data, int bytes, Index offset, ulong by_lane) {
  const uint count = (by_lane >> 4 * (LANES - 1) & (8 / bytes - 1)) + 1;
  const Packet source = ReadBytes(data, (size_t)offset * bytes, count * bytes);
  Packet packet;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const uint digits = by_lane >> 16 / bytes * i;
    const uint pairs = (digits & 0xf | (digits & 0xf0) << 4) * 0x22 + 0x1010;
    packet.words[i] = PickBytes(&source, bytes == 1 ? digits : pairs);
  }
  return packet;
}

typedef struct {
  Index of[LANES];
} Offsets;

// The offsets of a packet's lanes, given that of the first. Lanes past `end` repeat the first.
INLINE Offsets OffsetsFrom(Index first, const GpuView* view, Index position, Index end) {
  Offsets offsets;
#pragma unroll
  for (int lane = 0; lane < LANES; ++lane) offsets.of[lane] = first + lane * (Index)view->step;
#pragma unroll
  for (int i = 0; i < kMaxCarries; ++i) {
    if (i == (int)view->carries) break;
    const ulong counts = CarriesByLane(view->carry[i], position);
    if (counts == 0) break;
#pragma unroll
    for (int lane = 1; lane < LANES; ++lane) {
      offsets.of[lane] += ((uint)(counts >> 4 * lane) & 15) * (Index)view->carry[i].jump;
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
INLINE Packet ReadView(global const uchar* data, int bytes, const GpuView* view, Index position,
                       Index end) {
  const Index first = OffsetOf(view, position);
  const Index step = view->step;
  const bool stretched = step == 0 && view->carries > 0 && view->carry[0].period < LONG_STRETCH;
  if (bytes <= 2 && stretched && RunLength(view, 1, position, end) >= LANES) {
    return ReadStretched(data, bytes, first, CarriesByLane(view->carry[0], position));
  }
  if (RunLength(view, 0, position, end) >= LANES) {
    if (step == 0) return ReadRepeated(data, bytes, first);
    if (step == 1) return ReadBytes(data, (size_t)first * bytes, LANES * bytes);
  }
  const Offsets offsets = OffsetsFrom(first, view, position, end);
  return Gather(data, bytes, &offsets);
}

// Starts the first element of the packet at `position` on its way from far memory.
INLINE void PrefetchView(global const uchar* data, int bytes, const GpuView* view, Index position) {
  global const uchar* address = data + (size_t)OffsetOf(view, position) * bytes;
#ifdef NVIDIA_PTX
  __asm__ volatile("prefetch.global.L2 [%0];" : : "l"(address));
#else
  prefetch(address, 1);
#endif
}
