#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/bytes.h"

namespace clserve {

// The bytes of a file or a pipe, read-only. "-" is standard input. A file is mapped, so only the
// parts that are used are read.
absl::StatusOr<Bytes> ReadFile(const std::string& path);

// Lets the system take back the memory of a part of what ReadFile returned, if that is a mapped
// file. The part stays valid: it is read from the file again if it is used.
void DropFromMemory(const Bytes& part);

// Collects what `read_some` puts at `out`, at most `room` bytes a call, until it returns 0.
absl::StatusOr<Bytes> ReadToEnd(
    const std::function<absl::StatusOr<size_t>(char* out, size_t room)>& read_some);

// Fails now if WriteFiles would be sure to, so that no work is wasted.
absl::Status CheckWritable(const std::string& path);

// Whether two paths, which need not exist, lead to one file.
bool IsSameFile(const std::string& a, const std::string& b);

using Append = std::function<absl::Status(absl::string_view text)>;

struct OutputFile {
  std::string path;
  // Written in order.
  std::vector<Bytes> content = {};
  // If set, it then adds what is too large to hold at once.
  std::function<absl::Status(const Append& append)> write_more = nullptr;
};

// Each file appears whole or not at all, and none before all are written.
absl::Status WriteFiles(const std::vector<OutputFile>& files);

}  // namespace clserve
