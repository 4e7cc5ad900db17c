// The operations on an index whose rows have ids and attributes, and may change during the test.
#pragma once

#include "client/load/index_model.h"
#include "client/load/operation.h"

namespace clserve::load {

// Whether this operation changes or gets rows.
bool IsAboutRows(const std::string& name);

// Whether the test needs such an index. Its "knn" then searches that one.
bool NeedsIndexModel(const WorkloadOptions& options);

// The ids and attributes of the model's first generation.
void AddLabels(const IndexModel& model, CreateIndexOptions& options);

// Null unless `name` is "knn", "upsert", "remove" or "get". `model` must outlive the result.
std::unique_ptr<Operation> MakeRowOperation(const std::string& name, const WorkloadOptions& options,
                                            IndexModel& model, Random& random);

}  // namespace clserve::load
