#include "server/opencl/kernel.h"

namespace clserve {

Program& Program::DefineType(absl::string_view name, DataType type) {
  constexpr const char* kStorageTypes[] = {"uchar", "char", "ushort", "short", "uint",  "int",
                                           "ulong", "long", "ushort", "float", "double"};
  // Every launch defines its types anew, so this appends them all at once.
  absl::StrAppend(&defines_, " -D", name, "=", kStorageTypes[static_cast<int>(type) - 1], " -D",
                  name, "_BYTES=", SizeOf(type), " -D", name,
                  IsFloat(type) ? "_IS_FLOAT=1" : "_IS_FLOAT=0", " -D", name,
                  type == DataType::kFloat16 ? "_IS_HALF=1" : "_IS_HALF=0", " -D", name,
                  IsSigned(type) ? "_IS_SIGNED=1" : "_IS_SIGNED=0");
  return *this;
}

}  // namespace clserve
