#pragma once

#include <span>

#include "server/opencl/device.h"

namespace clserve {

class JobQueue;
class Overtaking;
class Turns;

// What a JobQueue gives to the batch that it runs.
struct RunContext {
  Device& device;
  Reservation& reservation;
  // Null unless the batch must wait for its turn after each tile. It is known there by this
  // context's address.
  Turns* turns = nullptr;
  // Null unless the batch must give way to short jobs.
  Overtaking* overtaking = nullptr;
  // The queues of other devices that may take a part of a long row-wise step.
  std::span<JobQueue* const> other_queues;
};

}  // namespace clserve
