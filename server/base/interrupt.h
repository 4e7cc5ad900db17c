#pragma once

#include <functional>

#include "absl/status/status.h"

namespace clserve {

// Long work calls this now and then, from any thread, and stops if it returns an error. It does so
// once nobody wants the work, as when its call is cancelled or the server is stopping.
using Interrupt = std::function<absl::Status()>;

}  // namespace clserve
