// Fills a tile of the dense `output` with the products of views of `a` and `b`. A work-item writes
// aligned packets (view/gpu.cl), spaced so that a broadcast input tends to have the same packet for
// them all. A_IS_DENSE and B_IS_DENSE say that an input is laid out as the output is.

#define WIDE(type) type
#include "multiply/rule.cl"
#include "view/gpu.cl"

INLINE Packet MultiplyLanes(const Packet* a, const Packet* b, const Rule* rule, int rounding) {
  Packet products = {{0}};
#pragma unroll
  for (int lane = 0; lane < LANES; ++lane) {
    // clang-format off
    const union { ulong bits; A value; } a_lane = {LaneOf(a, A_BYTES, lane)};
    const union { ulong bits; B value; } b_lane = {LaneOf(b, B_BYTES, lane)};
    union { ulong bits; OUT value; } product = {0};
    // clang-format on
    product.value = Product(a_lane.value, b_lane.value, rule, rounding);
    SetLane(&products, OUT_BYTES, lane, product.bits);
  }
  return products;
}

INLINE Packet MultiplyPackets(const Packet* a, const Packet* b, const Rule* rule) {
  if (OUT_IS_FLOAT || rule->rounding == kToNearestEven) {
    return MultiplyLanes(a, b, rule, kToNearestEven);
  }
  if (rule->rounding == kToNearestUp) return MultiplyLanes(a, b, rule, kToNearestUp);
  return MultiplyLanes(a, b, rule, kToZero);
}

// The last packet that a work-item read from a broadcast input.
typedef struct {
  Packet packet;
  Index good_until;
} Latest;

INLINE void Advance(Latest* latest, global const uchar* data, int bytes, const View* view,
                    Index position, Index end) {
  if (position + LANES <= latest->good_until) return;
  latest->packet = ReadView(data, bytes, view, position, end);
  latest->good_until = RepeatsUntil(view, position);
}

kernel GROUP_OF(GROUP_SIZE) void Multiply(global const uchar* a, View a_view, global const uchar* b,
                                          View b_view, Rule rule, global uchar* restrict output,
                                          Tile tile) {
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
#pragma unroll
    for (int i = 0; i < PACKETS; ++i) {
      const Index position = PositionOf(&tile, first + i);
      if (position >= (Index)tile.end) return;
      if (!A_IS_DENSE) Advance(&a_latest, a, A_BYTES, &a_view, position, tile.end);
      if (!B_IS_DENSE) Advance(&b_latest, b, B_BYTES, &b_view, position, tile.end);
      WritePacket(output, OUT_BYTES, position,
                  MultiplyPackets(A_IS_DENSE ? &a_dense[i] : &a_latest.packet,
                                  B_IS_DENSE ? &b_dense[i] : &b_latest.packet, &rule));
    }
  }
}
