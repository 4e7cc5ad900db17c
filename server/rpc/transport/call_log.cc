#include "server/rpc/transport/call_log.h"

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "server/base/log.h"

namespace clserve {
namespace {

constexpr size_t kMaxRequestIdBytes = 128;
// Stands in for a header that breaks its rules. The call is still answered.
constexpr absl::string_view kMalformed = "(malformed)";

// The header of W3C Trace Context: a version, a trace id, a parent id and flags, in lower-case
// hexadecimal. Versions after 00 may append more, which is left out.
absl::string_view CheckedTraceparent(absl::string_view header) {
  constexpr absl::string_view kForm = "xx-xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx-xxxxxxxxxxxxxxxx-xx";
  const absl::string_view known = header.substr(0, kForm.size());
  const bool has_form = absl::c_equal(known, kForm, [](char given, char form) {
    return form == '-' ? given == '-' : absl::ascii_isxdigit(given) && !absl::ascii_isupper(given);
  });
  if (!has_form || absl::StartsWith(header, "ff")) return kMalformed;
  if (header != known && (absl::StartsWith(header, "00") || header[known.size()] != '-')) {
    return kMalformed;
  }
  const auto is_zero = [](absl::string_view id) { return id.find_first_not_of('0') == id.npos; };
  return is_zero(header.substr(3, 32)) || is_zero(header.substr(36, 16)) ? kMalformed : known;
}

absl::string_view CheckedRequestId(absl::string_view header) {
  const bool is_valid =
      header.size() <= kMaxRequestIdBytes && absl::c_all_of(header, absl::ascii_isprint);
  return is_valid ? header : kMalformed;
}

std::string InSeconds(double seconds) { return absl::StrFormat("%.6f", seconds); }

LogFields FieldsOf(const GrpcCall& call, const CallRecord& record, const absl::Status& status) {
  LogFields fields;
  fields.emplace_back("operation", record.operation);
  fields.emplace_back("code", absl::StatusCodeToString(status.code()));
  if (!status.ok()) fields.emplace_back("message", status.message());
  fields.emplace_back("peer", call.peer());
  if (const absl::string_view header = call.Header(kTraceparentKey); !header.empty()) {
    fields.emplace_back("traceparent", CheckedTraceparent(header));
  }
  if (const absl::string_view header = call.Header(kRequestIdKey); !header.empty()) {
    fields.emplace_back("request_id", CheckedRequestId(header));
  }
  fields.emplace_back("seconds", InSeconds(record.seconds));
  fields.emplace_back("received_bytes", absl::StrCat(record.received_bytes));
  fields.emplace_back("sent_bytes", absl::StrCat(record.sent_bytes));
  if (record.execution != nullptr) {
    fields.emplace_back("device", record.execution->device);
    fields.emplace_back("queue_seconds", InSeconds(record.execution->queue_seconds));
    fields.emplace_back("compute_seconds", InSeconds(record.execution->compute_seconds));
  }
  return fields;
}

}  // namespace

void LogCall(const GrpcCall& call, const CallRecord& record, const absl::Status& status,
             Duration slow_call) {
  LogLevel level = LogLevel::kDebug;
  const char* event = status.ok() ? "call_answered" : "call_failed";
  // The other codes are the caller's affair, and may come by the thousand.
  if (absl::IsInternal(status) || absl::IsDataLoss(status)) {
    level = LogLevel::kError;
  } else if (slow_call.count() > 0 && record.seconds >= slow_call.count()) {
    level = LogLevel::kInfo;
    event = "slow_call";
  }
  if (IsLogged(level)) LogLine(level, event, FieldsOf(call, record, status));
}

}  // namespace clserve
