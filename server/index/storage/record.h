// Every file that the server stores ends with a record and a footer. The footer has one form in
// all versions, to tell a later version from damage. See docs/internals/index-format.md.
#pragma once

#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/bytes.h"

namespace clserve {

inline constexpr uint32_t kLatestFormatVersion = 2;
inline constexpr size_t kFooterBytes = 24;

struct Record {
  std::string bytes;
  uint32_t version = 0;
  uint64_t checksum = 0;
};

// Fills `target` from an offset in a file. The range lies within the file.
using ReadFileRange = absl::FunctionRef<absl::Status(size_t offset, const Bytes& target)>;

// `record`, followed by its footer.
std::string WithFooter(absl::string_view record, uint32_t version);

// Whether a file with these last bytes was written by a server, however damaged the rest may be.
bool EndsWithFooter(absl::string_view end);

// DATA_LOSS, or FAILED_PRECONDITION for a later format version.
absl::StatusOr<Record> ReadRecord(size_t file_size, ReadFileRange read);
// The same for the bytes of a whole file, or of its end.
absl::StatusOr<Record> ReadRecord(absl::string_view file);

}  // namespace clserve
