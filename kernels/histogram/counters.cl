// A work-group's 32-bit counters, and their way to the 64-bit outputs. SPACE is `local`, or
// `global` on a CPU whose local memory is too small. With DECLARED_WORDS they are the kernel's own
// array.
//
// An element's key is its slot under RULE or, with BY_VALUE, stands for its 8-bit or 16-bit value;
// then the rule is applied only once for each key, at the end. Key k of the band's histogram h is
// entry h * pitch + k. STORAGE says where the entries are:
//
//   kAllEntries  Each entry has `copies` counters. On a GPU they lie side by side, so neighbouring
//                work-items use different banks whatever the data. On a CPU each copy is a table,
//                and neighbouring elements do not wait for each other's increments.
//   kWindow      The group holds `window_size` entries and skips elements that belong to others.
//   kCache       The same, but in a hash table of `cache_size` entries, each kept by the first that
//                asks for it. The others are counted in the output itself. Frequent keys come
//                early, so few work-items fight over one address there.

#include "histogram/partition.cl"
#include "histogram/rule.cl"

// Quicker than any rule, where there are fewer slots than values.
#define LOOKS_UP_SLOTS (GPU_SHAPE && T_BYTES == 1 && !BY_VALUE)
#define MIXES_KEYS (GPU_SHAPE && T_BYTES == 2)
#define NO_ENTRY UINT_MAX
#define SIGN_FLIP (T_IS_SIGNED && T_BYTES == 1 ? 0x80 : 0)

typedef struct {
  const Partition* partition;
  const Rule* rule;
  global const Comparable* tree;
  SPACE uint* words;
  // With LOOKS_UP_SLOTS, the slot of each value.
  local uchar* slots;
  uint first_entry;
  uint entries;
  // From the band's first histogram on. `uncounted` is null if nothing can fall outside the bins.
  global ulong* counts;
  global ulong* uncounted;
} Counters;

// 8-bit keys are in the order of their values. 16-bit samples are often scaled up from fewer bits,
// and unless mixed would all share one of a GPU's banks.
INLINE uint KeyOfValue(Stored value) { return MIXES_KEYS ? value ^ value >> 7 : value ^ SIGN_FLIP; }
INLINE Stored ValueOfKey(uint key) {
  return MIXES_KEYS ? key ^ key >> 7 ^ key >> 14 : key ^ SIGN_FLIP;
}

INLINE uint SlotOfValue(const Counters* counters, Stored value) {
  uint slot;
  FindSlots(counters->rule->kind, counters->rule, counters->tree, &value, 1, &slot);
  return slot;
}

INLINE uint SlotOfKey(const Counters* counters, uint key) {
  return BY_VALUE ? SlotOfValue(counters, ValueOfKey(key)) : key;
}

INLINE void TabulateSlots(const Counters* counters) {
  for (uint value = get_local_id(0); value <= UCHAR_MAX; value += GROUP) {
    counters->slots[value] = SlotOfValue(counters, value);
  }
}

INLINE uint CopiesOf(const Counters* counters) {
  return STORAGE == kAllEntries ? counters->partition->copies : 1;
}

// The number of an entry's counter in one of the copies. `copy` may be any number, since it wraps
// around.
INLINE uint CounterOf(const Counters* counters, uint entry, uint copy) {
  const uint copies = CopiesOf(counters);
  copy &= copies - 1;
  return GPU_SHAPE ? entry * copies + copy : copy * counters->entries + entry;
}

// The counter of key 0 for one of the band's histograms.
INLINE uint BaseOf(const Counters* counters, uint histogram, uint copy) {
  return CounterOf(counters, histogram * counters->partition->pitch.value, copy) -
         counters->first_entry;
}

INLINE void FindCounters(const Counters* counters, const Stored* values, const uint* bases,
                         uint count, uint* found) {
  if (!BY_VALUE && !LOOKS_UP_SLOTS) {
    FindSlots(RULE, counters->rule, counters->tree, values, count, found);
  }
  FOR_EACH(i, count) {
    const uint key = BY_VALUE         ? KeyOfValue(values[i])
                     : LOOKS_UP_SLOTS ? counters->slots[values[i]]
                                      : found[i];
    found[i] = bases[i] + CounterOf(counters, key, 0);
  }
}

// Null for a slot that has no output.
INLINE global ulong* OutputOfSlot(const Counters* counters, uint histogram, uint slot) {
  const uint bins = counters->rule->bins;
  histogram *= counters->partition->histogram_stride;
  if (slot < bins) return counters->counts + histogram * bins + slot;
  return counters->uncounted ? counters->uncounted + histogram * kUncountedSlots + slot - bins : 0;
}

INLINE global ulong* OutputOf(const Counters* counters, uint entry) {
  const Divisor pitch = counters->partition->pitch;
  return OutputOfSlot(counters, Quotient(entry, pitch),
                      SlotOfKey(counters, Remainder(entry, pitch)));
}

INLINE void AddToOutput(const Counters* counters, global ulong* output, ulong count) {
  if (!output) return;
#ifdef NVIDIA_PTX
  // In a kernel with a fence, atom_add would fetch the old value though nothing uses it.
  __asm__ volatile("red.global.add.u64 [%0], %1;" ::"l"(output), "l"(count) : "memory");
#else
  // A lone work-item that has the whole band shares its outputs with nobody.
  if (CPU_SHAPE && counters->partition->parts.value == 1) {
    *output += count;
  } else {
    atom_add(output, count);
  }
#endif
}

#if GPU_SHAPE
INLINE void IncrementWord(SPACE uint* word) { atomic_inc(word); }
INLINE uint Claim(SPACE uint* owner, uint entry) { return atomic_cmpxchg(owner, NO_ENTRY, entry); }
#else
INLINE void IncrementWord(SPACE uint* word) { ++*word; }
INLINE uint Claim(SPACE uint* owner, uint entry) {
  if (*owner == NO_ENTRY) *owner = entry;
  return *owner;
}
#endif

// The cache keeps the entry that owns each counter after the counters.
INLINE SPACE uint* OwnersOf(const Counters* counters) {
  return counters->words + counters->entries;
}

// Takes the elements that are not to be counted, which is cheaper than branching around them.
INLINE uint SpareCounter(const Counters* counters) {
  return STORAGE == kCache ? NO_ENTRY : counters->entries * CopiesOf(counters);
}

INLINE void Increment(const Counters* counters, uint counter) {
  if (STORAGE == kCache) {
    if (counter >= counters->partition->window_size) return;
    // Fibonacci hashing spreads runs of neighbouring keys evenly.
    const uint place = mul_hi(counter * 0x9e3779b1u, counters->entries);
    const uint owner = Claim(OwnersOf(counters) + place, counter);
    if (owner == NO_ENTRY || owner == counter) {
      IncrementWord(counters->words + place);
    } else {
      AddToOutput(counters, OutputOf(counters, counters->first_entry + counter), 1);
    }
  } else {
    IncrementWord(counters->words +
                  (STORAGE == kWindow ? min(counter, SpareCounter(counters)) : counter));
  }
}

INLINE void CountOne(const Counters* counters, Stored value, uint base) {
  uint counter;
  FindCounters(counters, &value, &base, 1, &counter);
  Increment(counters, counter);
}

INLINE void ClearCounters(const Counters* counters) {
  SPACE uint* const words = counters->words;
  const uint end = counters->entries * CopiesOf(counters);
  for (uint i = get_local_id(0); i < end; i += GROUP) {
    words[i] = 0;
    if (STORAGE == kCache) OwnersOf(counters)[i] = NO_ENTRY;
  }
}

// Each entry starts from a different copy, so that work-items read different banks.
INLINE uint TotalOf(const Counters* counters, uint index) {
  const uint copies = CopiesOf(counters);
  uint total = 0;
#pragma unroll 8
  for (uint copy = 0; copy < copies; ++copy) {
    total += counters->words[CounterOf(counters, index, index + copy)];
  }
  return total;
}

// Moves the count of each 8-bit value to the lowest value of its slot. Otherwise, with few bins,
// every work-item of every group would queue at the same few outputs.
INLINE void MergeValuesOfEachSlot(const Counters* counters) {
  const bool own_bin_for_each_value = counters->rule->whole > 0 && !counters->uncounted;
  if (own_bin_for_each_value) return;
  const uint copies = CopiesOf(counters);
  for (uint entry = get_local_id(0); entry < counters->entries; entry += GROUP) {
    const uint key = Remainder(entry, counters->partition->pitch);
    if (key == 0 || key > UCHAR_MAX) continue;
    const uint slot = SlotOfKey(counters, key);
    if (SlotOfKey(counters, key - 1) != slot) continue;
    uint lowest = key;
#pragma unroll 1
    for (uint step = 128; step > 0; step /= 2) {
      if (step <= lowest && SlotOfKey(counters, lowest - step) == slot) lowest -= step;
    }
    atomic_add(counters->words + CounterOf(counters, entry - key + lowest, 0),
               TotalOf(counters, entry));
    for (uint copy = 0; copy < copies; ++copy) {
      counters->words[CounterOf(counters, entry, entry + copy)] = 0;
    }
  }
}

// Successive entries of a work-item that share an output are added to it at once.
INLINE void FlushCounters(const Counters* counters) {
  global ulong* pending_output = 0;
  ulong pending = 0;
  for (uint i = get_local_id(0); i < counters->entries; i += GROUP) {
    const uint total = TotalOf(counters, i);
    if (total == 0) continue;
    global ulong* const output =
        OutputOf(counters, counters->first_entry + (STORAGE == kCache ? OwnersOf(counters)[i] : i));
    if (output != pending_output) {
      AddToOutput(counters, pending_output, pending);
      pending_output = output;
      pending = 0;
    }
    pending += total;
  }
  AddToOutput(counters, pending_output, pending);
}
