#include "server/rpc/ids.h"

#include "proto/wire_series.h"
#include "server/rpc/call_support.h"

namespace clserve {
namespace {

absl::StatusOr<Series> Unpack(const Bytes& packed, const std::string& field, Budget& budget) {
  // A string's four bytes of length become eight, in arrays that may have grown to twice their
  // size.
  ASSIGN_OR_RETURN(Budget::Lease lease, budget.Reserve(4 * packed.size()));
  ASSIGN_OR_RETURN(Series strings, UnpackStrings(packed.view(), field));
  lease.ShrinkTo(strings.bytes());
  strings.values = strings.values.AlsoOwning(std::move(lease));
  return strings;
}

}  // namespace

Task<absl::StatusOr<Series>> DecodeIds(const v1::Ids& message, std::string field,
                                       Services& services) {
  const bool packed = message.has_packed_strings();
  if (message.has_integers() + packed + !message.strings().empty() > 1) {
    co_return Invalid(field, " has more than one of integers, strings and packed_strings");
  }
  if (!message.has_integers() && !packed) co_return DecodeStrings(message.strings());

  field += packed ? ".packed_strings" : ".integers";
  const v1::Value& given = packed ? message.packed_strings() : message.integers();
  CO_ASSIGN_OR_RETURN(const ValuePtr value, DecodeValue(given, field, services));
  const TensorSpec& spec = value->spec();
  const DataType wanted = packed ? DataType::kUint8 : DataType::kInt64;
  if (spec.dtype != wanted || spec.rank() != 1) {
    co_return Invalid(field, " is ", spec.ToString(), "; it must be ", NameOf(wanted), " [n]");
  }
  if (given.has_handle() || spec.bytes() > kMiB) co_await ResumeOn(services.pool);
  CO_ASSIGN_OR_RETURN(const Bytes copy, services.host_budget.Allocate(spec.bytes()));
  CO_RETURN_IF_ERROR(services.scheduler.ReadValue(*value, 0, copy));
  if (packed) co_return Unpack(copy, field, services.host_budget);
  co_return Series{.rows = spec.shape[0], .values = copy};
}

Task<absl::StatusOr<FilterTerms>> DecodeFilter(const v1::Filter& message, Services& services) {
  FilterTerms terms{message.where()};
  if (message.has_allow_ids()) {
    CO_ASSIGN_OR_RETURN(terms.allow_ids,
                        co_await DecodeIds(message.allow_ids(), "filter.allow_ids", services));
  }
  if (message.has_deny_ids()) {
    CO_ASSIGN_OR_RETURN(terms.deny_ids,
                        co_await DecodeIds(message.deny_ids(), "filter.deny_ids", services));
  }
  co_return terms;
}

}  // namespace clserve
