// Fills a tile of the dense `output` by applying the rule to views of `a` and `b`. A work-item
// writes aligned packets (primitives/view/gpu.cl), spaced so that a broadcast input tends to have
// the same packet for them all. A_IS_DENSE and B_IS_DENSE say that an input is laid out as the
// output is.

#include "arithmetic/packets.cl"
#include "primitives/view/gpu.cl"

// The last packet that a work-item read from a broadcast input.
typedef struct {
  Packet packet;
  Index good_until;
} Latest;

INLINE void Advance(Latest* latest, global const uchar* data, int bytes, const GpuView* view,
                    Index position, Index end) {
  if (position + LANES <= latest->good_until) return;
  latest->packet = ReadView(data, bytes, view, position, end);
  latest->good_until = RepeatsUntil(view, position);
}

// Prefetches the packets after number `first`, unless they repeat it. Otherwise each would wait for
// memory in turn.
INLINE void PrefetchLater(global const uchar* data, int bytes, const GpuView* view,
                          const GpuTile* tile, int first) {
  if (view->repeat.period > tile->spacing.period) return;
#pragma unroll
  for (int i = 1; i < PACKETS; ++i) {
    PrefetchView(data, bytes, view, ReadablePosition(tile, first + i));
  }
}

kernel GROUP_OF(GROUP_SIZE) void Combine(global const uchar* a, GpuView a_view,
                                         global const uchar* b, GpuView b_view, Rule rule,
                                         global uchar* restrict output, GpuTile tile) {
  Latest a_latest = {.good_until = 0};
  Latest b_latest = {.good_until = 0};
  const int depth = A_IS_DENSE && B_IS_DENSE ? PACKETS : tile.depth;
#pragma unroll 1
  for (int first = 0; first < depth; first += PACKETS) {
    // Dense inputs come from far memory, so their loads all start before any is needed.
    Packet a_dense[PACKETS];
    Packet b_dense[PACKETS];
#pragma unroll
    for (int i = 0; i < PACKETS; ++i) {
      if (A_IS_DENSE) a_dense[i] = ReadPacket(a, A_BYTES, ReadablePosition(&tile, first + i));
      if (B_IS_DENSE) b_dense[i] = ReadPacket(b, B_BYTES, ReadablePosition(&tile, first + i));
    }
    if (!A_IS_DENSE) PrefetchLater(a, A_BYTES, &a_view, &tile, first);
    if (!B_IS_DENSE) PrefetchLater(b, B_BYTES, &b_view, &tile, first);
#pragma unroll
    for (int i = 0; i < PACKETS; ++i) {
      const Index position = PositionOf(&tile, first + i);
      if (position >= (Index)tile.end) return;
      if (!A_IS_DENSE) Advance(&a_latest, a, A_BYTES, &a_view, position, tile.end);
      if (!B_IS_DENSE) Advance(&b_latest, b, B_BYTES, &b_view, position, tile.end);
      WritePacket(output, OUT_BYTES, position,
                  CombinePackets(A_IS_DENSE ? &a_dense[i] : &a_latest.packet,
                                 B_IS_DENSE ? &b_dense[i] : &b_latest.packet, rule));
    }
  }
}
