#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace clserve::fuzz {

using Seeds = std::vector<std::string>;

struct Target {
  std::string name;
  // Aborts if a property does not hold for `input`.
  void (*run)(absl::string_view input);
  Seeds (*seeds)();
  // An edit that knows the input's structure. It takes turns with libFuzzer's own.
  std::string (*mutate)(absl::string_view input, uint32_t seed) = nullptr;
};

std::vector<Target> ContainerTargets();
std::vector<Target> FileTargets();
std::vector<Target> FramingTargets();
std::vector<Target> IndexFileTargets();
std::vector<Target> RequestTargets();
std::vector<Target> TextTargets();

// Aborts with `property` unless it holds.
void Require(bool holds, absl::string_view property);
// `status` must be OK, or put the fault on the input in a message without control characters.
void RequireClearVerdict(const absl::Status& status);

}  // namespace clserve::fuzz
