#pragma once

#include <string>

namespace clserve {

// How the server ran a call.
struct Execution {
  std::string device;
  double queue_seconds = 0;
  double copy_in_seconds = 0;
  double compute_seconds = 0;
  double copy_out_seconds = 0;
  // How many calls shared the pass.
  int batch_size = 1;
};

}  // namespace clserve
