// Fills positions [begin, end) of the dense `output` with the products of views of `a` and `b`.
// A work-item writes PACKETS aligned packets (view/gpu.cl). A_IS_DENSE and B_IS_DENSE say that an
// input is laid out as the output is.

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

kernel GROUP_OF(GROUP_SIZE) void Multiply(global const uchar* a, View a_view, global const uchar* b,
                                          View b_view, Rule rule, global uchar* restrict output,
                                          ulong begin, ulong end) {
  // Dense inputs come from far memory, so their loads start first.
  Packet a_packets[PACKETS];
  Packet b_packets[PACKETS];
#pragma unroll
  for (int i = 0; i < PACKETS; ++i) {
    const Index position = PositionOrFirst(begin, end, i);
    if (A_IS_DENSE) a_packets[i] = ReadPacket(a, A_BYTES, position);
    if (B_IS_DENSE) b_packets[i] = ReadPacket(b, B_BYTES, position);
  }
#pragma unroll
  for (int i = 0; i < PACKETS; ++i) {
    const Index position = PositionOf(begin, i);
    if (position >= (Index)end) return;
    if (!A_IS_DENSE) a_packets[i] = ReadView(a, A_BYTES, &a_view, position, end);
    if (!B_IS_DENSE) b_packets[i] = ReadView(b, B_BYTES, &b_view, position, end);
    WritePacket(output, OUT_BYTES, position, MultiplyPackets(&a_packets[i], &b_packets[i], &rule));
  }
}
