#pragma once

#include "absl/status/statusor.h"
#include "common/bytes.h"

namespace clserve::cli {

bool IsGzip(absl::string_view file);

// The content of all members of a gzip file, which is refused once that passes `max_bytes`.
absl::StatusOr<Bytes> Gunzip(absl::string_view file, size_t max_bytes);

}  // namespace clserve::cli
