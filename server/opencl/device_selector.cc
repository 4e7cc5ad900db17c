#include "server/opencl/device_selector.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/status_macros.h"

namespace clserve {
namespace {

constexpr size_t kMaxSelectorEntries = 64;
// ToString takes at most 30 characters for an entry.
constexpr size_t kMaxSelectorLength = 32 * kMaxSelectorEntries;

enum SelectorField { kBackendField, kTypeField, kNumberField, kSelectorFields };

struct SelectorWord {
  absl::string_view spelling;
  SelectorField field;
  const char* meaning;
};

constexpr SelectorWord kSelectorWords[] = {
    {"opencl", kBackendField, "opencl"},
    {"nvidia", kBackendField, "nvidia"},
    {"cuda", kBackendField, "nvidia"},
    {"amd", kBackendField, "amd"},
    {"hip", kBackendField, "amd"},
    {"intel", kBackendField, "intel"},
    {"level_zero", kBackendField, "intel"},
    {"pocl", kBackendField, "pocl"},
    {"host", kBackendField, "pocl"},
    {"gpu", kTypeField, "gpu"},
    {"cpu", kTypeField, "cpu"},
    {"acc", kTypeField, "accelerator"},
    {"accelerator", kTypeField, "accelerator"},
};

}  // namespace

absl::StatusOr<DeviceSelector::Entry> DeviceSelector::Entry::Parse(absl::string_view text) {
  const auto malformed = [&] {
    return Invalid("the device selector entry '", absl::CHexEscape(text),
                   "' is malformed; write backend:type:number, where backend is opencl, nvidia, "
                   "amd, intel or pocl, type is gpu, cpu or acc, and any part may be left out");
  };
  if (absl::StripAsciiWhitespace(text).empty()) return malformed();
  Entry entry;
  int next_field = kBackendField;
  for (const absl::string_view part : absl::StrSplit(text, ':')) {
    const std::string word = absl::AsciiStrToLower(absl::StripAsciiWhitespace(part));
    const auto* known = std::find_if(std::begin(kSelectorWords), std::end(kSelectorWords),
                                     [&](const SelectorWord& w) { return w.spelling == word; });
    int field = next_field;
    if (uint32_t number = 0; absl::ascii_isdigit(word[0]) && absl::SimpleAtoi(word, &number)) {
      field = kNumberField;
      entry.number = number;
    } else if (known != std::end(kSelectorWords)) {
      field = known->field;
      (field == kBackendField ? entry.kind.backend : entry.kind.type) = known->meaning;
    } else if (!word.empty() && word != "*") {
      return malformed();
    }
    if (field < next_field || field >= kSelectorFields) return malformed();
    next_field = field + 1;
  }
  return entry;
}

bool DeviceSelector::Entry::Admits(const DeviceKind& device) const {
  return (kind.backend == "opencl" || kind.backend == device.backend) &&
         (kind.type == "*" || kind.type == device.type);
}

absl::StatusOr<DeviceSelector> DeviceSelector::Parse(absl::string_view text) {
  if (text.size() > kMaxSelectorLength) {
    return Invalid("the device selector has ", text.size(), " characters; at most ",
                   kMaxSelectorLength, " are accepted");
  }
  DeviceSelector selector;
  for (const absl::string_view part : absl::StrSplit(text, ',')) {
    ASSIGN_OR_RETURN(selector.entries_.emplace_back(), Entry::Parse(part));
  }
  if (selector.entries_.size() > kMaxSelectorEntries) {
    return Invalid("the device selector has ", selector.entries_.size(), " entries; at most ",
                   kMaxSelectorEntries, " are accepted");
  }
  return selector;
}

DeviceSelector DeviceSelector::Naming(std::span<const DeviceKind> devices, size_t position) {
  Entry entry{.kind = devices[position]};
  entry.number = std::count_if(devices.begin(), devices.begin() + position,
                               [&](const DeviceKind& device) { return entry.Admits(device); });
  DeviceSelector selector;
  selector.entries_.push_back(entry);
  return selector;
}

std::vector<size_t> DeviceSelector::Select(std::span<const DeviceKind> devices) const {
  std::vector<uint32_t> admitted(entries_.size());
  std::vector<size_t> selected;
  for (size_t position = 0; position < devices.size(); ++position) {
    bool matches = false;
    for (size_t i = 0; i < entries_.size(); ++i) {
      if (!entries_[i].Admits(devices[position])) continue;
      const uint32_t number = admitted[i]++;
      matches = matches || entries_[i].number.value_or(number) == number;
    }
    if (matches) selected.push_back(position);
  }
  return selected;
}

std::string DeviceSelector::ToString() const {
  return absl::StrJoin(entries_, ",", [](std::string* out, const Entry& entry) {
    absl::StrAppend(out, entry.kind.backend, ":", entry.kind.type);
    if (entry.number) absl::StrAppend(out, ":", *entry.number);
  });
}

}  // namespace clserve
