// How to count one box: kernels/histogram/partition.h and counters.cl explain the terms.
#pragma once

#include <cstdint>

#include "kernels/histogram/partition.h"
#include "kernels/histogram/rule.h"
#include "server/opencl/device_facts.h"
#include "server/opencl/kernel.h"
#include "server/ops/histogram/box.h"

namespace clserve::histogram {

// The launch parameters that were measured for one kind of device.
struct Tuning {
  Grid GridOf(size_t groups) const { return {groups, group_size}; }

  size_t group_size;
  int64_t groups_per_unit;
  // Less input than this is not worth a work-group of its own.
  int64_t min_share_bytes;
  int64_t max_copies;
  // Counters get several copies only while there are at most this many in all.
  int64_t max_copied_counters;
  int64_t cache_entries = 0;
};

const Tuning& TuningFor(const DeviceFacts& facts);
// For one group on each compute unit, which declares `max_copied_counters` counters itself. Null if
// the device does not allow that.
const Tuning* LargeTuningFor(const DeviceFacts& facts);

// For a `value` from 1 to 2^31.
Divisor DivisorOf(uint32_t value);

struct Plan {
  Program program;
  Grid grid;
  Partition partition;
  // The memory for the counters. They are in local memory unless `global_counter_bytes` is above 0.
  LocalBytes local_counters;
  size_t global_counter_bytes;
  // Whether the launch can clear the box's outputs, and how many signals it then needs: see
  // kernels/histogram/clearing.cl.
  bool can_clear;
  size_t signals;
};

// A bound on the signals and global counters of any box of `input`, and on what an ExtremesFinder
// needs.
size_t MostScratchBytes(const DeviceFacts& facts, const TensorSpec& input, int64_t bins,
                        int64_t histograms);

Plan PlanCount(const DeviceFacts& facts, DataType type, const Rule& rule, const Box& box);

}  // namespace clserve::histogram
