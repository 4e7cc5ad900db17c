// What ImageJ, tifffile and OME say in a TIFF's ImageDescription of how its pages form a stack.
#pragma once

#include "client/cli/formats/image/image.h"

namespace clserve::cli {

// The axes before the height, outermost first and without those of size 1, for images like `page`.
// Empty if the description has none. Their product is below 2^31.
Shape DescribedStack(absl::string_view description, const ImageShape& page);

// Whether tifffile says that the array ends in [channels, height, width]. By default it stores a
// stack of three or four images as the planes of one colour image.
bool DescribesChannelsFirst(absl::string_view description, const ImageShape& page);

// Whether tifffile says that further images follow this page with no pages of their own.
bool HasOnlyFirstPage(absl::string_view description);

// The description from which tifffile, and DescribedStack, take a whole array's shape.
std::string DescribeShape(const Shape& shape);

}  // namespace clserve::cli
