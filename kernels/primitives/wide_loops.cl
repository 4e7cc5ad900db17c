// Helps a CPU's compiler with plain loops over arrays.

// The vectors of a function marked so may be as wide as the processor's, where the compiler would
// stop at 256 bits. Unless it asks for its work-item's id, PoCL also compiles it only once.
#define WIDE_FUNCTION static __attribute__((noinline, min_vector_width(512)))

// Before a loop: vectorise it with this many elements at a time.
#define PRAGMA(text) _Pragma(#text)
#define IN_VECTORS_OF(lanes) PRAGMA(clang loop vectorize_width(lanes) interleave_count(1))

#define CACHE_LINE_BYTES 64

// Starts `bytes` on their way from memory. They need not be within any buffer.
INLINE void PrefetchBytes(size_t address, uint bytes) {
#if CPU_SHAPE
  for (uint i = 0; i < bytes; i += CACHE_LINE_BYTES) __builtin_prefetch((const void*)(address + i));
#endif
}

typedef struct {
  ulong begin;
  ulong end;
} Run;

// This work-item's share of `count` positions from `first` on. All but the last share are a
// multiple of `unit` long.
INLINE Run OwnRun(ulong first, ulong count, ulong unit) {
  const ulong length = ((count - 1) / (unit * get_global_size(0)) + 1) * unit;
  const ulong begin = get_global_id(0) * length;
  return (Run){first + min(begin, count), first + min(begin + length, count)};
}
