#include "client/cli/formats/image/tiff_description.h"

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace clserve::cli {
namespace {

// The text between the first `opening` and the next `closing`, or nothing.
absl::string_view Between(absl::string_view text, absl::string_view opening, char closing) {
  const size_t start = text.find(opening);
  if (start == text.npos) return "";
  text.remove_prefix(start + opening.size());
  return text.substr(0, text.find(closing));
}

// A size that is absent or malformed counts as 1.
int64_t SizeIn(absl::string_view text) {
  int size = 0;
  return absl::SimpleAtoi(text, &size) && size > 0 ? size : 1;
}

// In floating point, which no sizes overflow.
double Product(const Shape& sizes) {
  double product = 1;
  for (const int64_t size : sizes) product *= size;
  return product;
}

// Lines such as "slices=3". Channels change fastest, then slices, then frames.
Shape ImageJStack(absl::string_view text) {
  const auto size = [&](const char* key) { return SizeIn(Between(text, key, '\n')); };
  const Shape axes = {size("\nframes="), size("\nslices="), size("\nchannels=")};
  return Product(axes) == size("\nimages=") ? axes : Shape{size("\nimages=")};
}

// Attributes such as SizeZ="3" and DimensionOrder="XYCZT", which starts with the fastest axis.
Shape OmeStack(absl::string_view text, const ImageShape& page) {
  Shape axes;
  for (const char axis : Between(text, R"(DimensionOrder="XY)", '"').substr(0, 3)) {
    const int64_t size = SizeIn(Between(text, std::string(" Size") + axis + "=\"", '"'));
    // SizeC also counts the channels within a page.
    axes.insert(axes.begin(), axis == 'C' ? size / std::max<int64_t>(page.channels, 1) : size);
  }
  return axes;
}

// JSON with the whole array's shape, whose last axes are those of a page.
Shape TifffileShape(absl::string_view text) {
  Shape axes;
  for (const absl::string_view size : absl::StrSplit(Between(text, R"("shape": [)", ']'), ',')) {
    axes.push_back(SizeIn(size));
  }
  return axes;
}

Shape TifffileStack(absl::string_view text, const ImageShape& page) {
  Shape axes = TifffileShape(text);
  const double page_samples = Product({page.height, page.width, page.channels});
  double samples = 1;
  for (; !axes.empty() && samples < page_samples; axes.pop_back()) samples *= axes.back();
  return samples == page_samples ? axes : Shape();
}

}  // namespace

Shape DescribedStack(absl::string_view description, const ImageShape& page) {
  Shape axes = absl::StartsWith(description, "ImageJ=") ? ImageJStack(description)
               : absl::StrContains(description, "<OME") ? OmeStack(description, page)
                                                        : TifffileStack(description, page);
  std::erase_if(axes, [](int64_t size) { return size <= 1; });
  return Product(axes) <= INT32_MAX ? axes : Shape();
}

bool DescribesChannelsFirst(absl::string_view description, const ImageShape& page) {
  const Shape axes = TifffileShape(description);
  return page.channels > 1 && axes.size() >= 3 &&
         Shape(axes.end() - 3, axes.end()) == Shape{page.channels, page.height, page.width};
}

bool HasOnlyFirstPage(absl::string_view description) {
  return absl::StrContains(description, R"("truncated": true)");
}

std::string DescribeShape(const Shape& shape) {
  return absl::StrCat(R"({"shape": )", FormatShape(shape), "}");
}

}  // namespace clserve::cli
