// Every fuzz target in one program:
//   fuzzer --seeds=FOLDER                          writes each target's seeds to FOLDER/NAME/
//   fuzzer --target=NAME [FLAG...] FOLDER|FILE...  runs one, with libFuzzer's own arguments
#include <google/protobuf/stubs/logging.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "tests/fuzz/target.h"

namespace clserve::fuzz {
namespace {

Target chosen_target;

std::vector<Target> AllTargets() {
  std::vector<Target> all;
  for (const auto& group : {ContainerTargets(), FileTargets(), FramingTargets(), IndexFileTargets(),
                            RequestTargets(), TextTargets()}) {
    all.insert(all.end(), group.begin(), group.end());
  }
  return all;
}

void WriteSeeds(const std::filesystem::path& folder) {
  for (const Target& target : AllTargets()) {
    std::filesystem::create_directories(folder / target.name);
    int number = 0;
    for (const std::string& seed : target.seeds()) {
      std::ofstream(folder / target.name / absl::StrCat("seed-", number++)) << seed;
    }
  }
}

}  // namespace

void Require(bool holds, absl::string_view property) {
  if (holds) return;
  std::cerr << "does not hold: " << property << "\n";
  std::abort();
}

void RequireClearVerdict(const absl::Status& status) {
  if (status.ok()) return;
  const absl::string_view message = status.message();
  Require(!absl::IsInternal(status) && !absl::IsUnknown(status) && !message.empty() &&
              std::none_of(message.begin(), message.end(), absl::ascii_iscntrl),
          absl::StrCat("this is a clear refusal: ", status.ToString()));
}

}  // namespace clserve::fuzz

using clserve::fuzz::chosen_target;

extern "C" {

size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

// libFuzzer ignores arguments that start with two dashes.
int LLVMFuzzerInitialize(int* argc, char*** argv) {
  google::protobuf::SetLogHandler(nullptr);
  for (absl::string_view argument : std::span(*argv, *argc)) {
    if (absl::ConsumePrefix(&argument, "--seeds=")) {
      clserve::fuzz::WriteSeeds(absl::StrCat(argument));
      std::exit(0);
    }
    for (const auto& target : clserve::fuzz::AllTargets()) {
      if (argument == "--target=" + target.name) chosen_target = target;
    }
  }
  if (chosen_target.run != nullptr) return 0;
  std::cerr << "give --seeds=FOLDER, or --target=NAME with the name of a folder that it makes\n";
  std::exit(2);
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  chosen_target.run({reinterpret_cast<const char*>(data), size});
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  if (chosen_target.mutate == nullptr || seed % 4 == 0) {
    return LLVMFuzzerMutate(data, size, max_size);
  }
  char* const text = reinterpret_cast<char*>(data);
  return chosen_target.mutate({text, size}, seed).copy(text, max_size);
}
}
