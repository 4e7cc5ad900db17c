#include "client/cli/selection.h"

#include "client/cli/row_files.h"
#include "common/status_macros.h"

namespace clserve::cli {

absl::StatusOr<Selection> ReadSelection(const SelectionArguments& arguments,
                                        const IndexInfo* index) {
  Selection selection = arguments.selection;
  TypedColumns column = arguments.ids_column;
  if (!column.type) column.type = index != nullptr ? KindOfIds(*index) : SeriesType::kInt64;
  // The flags for tables describe the points and the queries, and not these files.
  if (arguments.allow_ids) {
    ASSIGN_OR_RETURN(selection.allow_ids, ReadIdList(*arguments.allow_ids, column, {}));
  }
  if (arguments.deny_ids) {
    ASSIGN_OR_RETURN(selection.deny_ids, ReadIdList(*arguments.deny_ids, column, {}));
  }
  return selection;
}

}  // namespace clserve::cli
