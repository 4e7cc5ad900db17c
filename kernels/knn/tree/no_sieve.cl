// The Sieve of wide_walk.cl for a tree of full rows. Its sums are the true ones, so points go
// straight to the Shortlist.

#define SIEVE_SPACE private
typedef char SieveMemory;

typedef struct {
  global const Coordinate* query;
  // Always 0.
  uint visits;
} Sieve;

INLINE Sieve StartSieve(SIEVE_PARAMETERS, global const Coordinate* queries, size_t number,
                        SieveMemory* memory, const Shortlist* best) {
  return (Sieve){queries + number * d, 0};
}

INLINE Coordinate QueryInTree(const Sieve* sieve, uint axis) { return sieve->query[axis]; }

INLINE Neighbour ReachOf(const Sieve* sieve, const Shortlist* best) { return best->worst; }

INLINE uint TakeBlock(Sieve* sieve, Shortlist* best, Lanes sums, global const uint* rows,
                      global const uint* eligible, uint start, uint bits) {
  Offer(best, sums, rows + start, eligible, bits);
  return 0;
}

INLINE uint FlushSieve(Sieve* sieve, Shortlist* best, global const uint* rows) { return 0; }
