// The forms in which results are shown.
#pragma once

#include <string>
#include <vector>

#include "client/load/results.h"
#include "client/program/text.h"

namespace clserve::load {

// At least three digits, and no exponent.
std::string FormatNumber(double value);
// Such as "8 workers" or "500/s, Poisson, 64 workers".
std::string FormatLoad(const Load& load);

// Each has a row for each run, and in a mix one for each operation too. The first table is what the
// client saw, and the second is where the server says that the time went.
Table ClientTable(const Report& report);
Table ServerTable(const Report& report);
// The errors by code, the rate found and the failures, a line each.
std::vector<std::string> Remarks(const Report& report);

std::string FormatProgress(const Measurement& so_far, bool warming_up);
std::string FormatText(const Report& report);
std::string FormatJson(const Report& report);
std::string FormatCsv(const Report& report);
// One page that loads nothing else.
std::string FormatHtml(const Report& report);

}  // namespace clserve::load
