#include "server/rpc/index_access.h"

#include <algorithm>
#include <bit>

#include "absl/strings/ascii.h"
#include "proto/wire.h"
#include "server/index/index_name.h"
#include "server/index/storage/housekeeping.h"

namespace clserve {

absl::StatusOr<std::shared_ptr<ServedIndex>> FindIndexToRead(const std::string& name,
                                                             const Call& call, Services& services) {
  if (IdIssuer::LooksLikeId(name)) return services.handles.FindIndex(name);
  RETURN_IF_ERROR(ValidateIndexName(name));
  RETURN_IF_ERROR(call.permissions().CheckRead(name));
  return services.indexes.Find(name);
}

absl::StatusOr<std::shared_ptr<NamedIndex>> FindNamedIndexToChange(const std::string& name,
                                                                   const Call& call,
                                                                   Services& services) {
  RETURN_IF_ERROR(ValidateIndexName(name));
  RETURN_IF_ERROR(call.permissions().CheckWrite(name));
  return services.indexes.Find(name);
}

absl::StatusOr<std::shared_ptr<ServedIndex>> FindIndexToChange(const std::string& name,
                                                               const Call& call,
                                                               Services& services) {
  if (IdIssuer::LooksLikeId(name)) return services.handles.FindIndex(name);
  return FindNamedIndexToChange(name, call, services);
}

void EncodeIndex(const IndexInfo& info, const std::string& name, Services& services,
                 v1::Index& message) {
  EncodeIndexInfo(info, message);
  message.set_name(name);
  if (!IdIssuer::LooksLikeId(name)) return;
  const absl::StatusOr<HandleTable::Entry> entry = services.handles.Find(name);
  if (entry.ok()) message.set_lease_seconds(entry->lease.count());
}

absl::StatusOr<Freshness> DecodeFreshness(const v1::Freshness& message) {
  if (message.min_generation() != 0 && message.at_generation() != 0) {
    return Invalid("freshness has both min_generation and at_generation; give one of them");
  }
  return Freshness{message.min_generation(), message.at_generation()};
}

absl::StatusOr<ChangeTerms> DecodeChangeTerms(const v1::Change& message) {
  constexpr size_t kMaxRequestIdLength = 64;
  const std::string& id = message.request_id();
  if (id.size() > kMaxRequestIdLength || !std::all_of(id.begin(), id.end(), absl::ascii_isprint)) {
    return Invalid("change.request_id is ", QuoteForMessage(id), "; it may have up to ",
                   kMaxRequestIdLength, " printable ASCII characters");
  }
  const double age = message.age_seconds();
  if (!(age >= 0)) return Invalid("change.age_seconds is ", age, "; it must be 0 or more");
  if (Duration(age) > kOutcomeLifetime) {
    return absl::FailedPreconditionError(absl::StrCat(
        "change.age_seconds is ", age,
        ", and outcomes are kept for an hour, so it is unknown whether the first try was applied; "
        "look at the index before you change it again"));
  }
  ChangeTerms terms{.request_id = id, .age = Duration(age)};
  if (message.has_if_generation()) terms.if_generation = message.if_generation();
  return terms;
}

std::string UnnamedRequestKey(const Call& call, Change::Kind kind, const std::string& request_id) {
  return absl::StrCat(std::bit_cast<uintptr_t>(&call.permissions()), " ", static_cast<int>(kind),
                      " ", request_id);
}

}  // namespace clserve
