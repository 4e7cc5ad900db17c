#include "server/opencl/kernel.h"

namespace clserve {

Program& Program::DefineType(absl::string_view name, DataType type) {
  constexpr const char* kStorageTypes[] = {"uchar", "char", "ushort", "short", "uint",  "int",
                                           "ulong", "long", "ushort", "float", "double"};
  return Define(name, kStorageTypes[static_cast<int>(type) - 1])
      .Define(absl::StrCat(name, "_BYTES"), SizeOf(type))
      .Define(absl::StrCat(name, "_IS_FLOAT"), IsFloat(type) ? 1 : 0)
      .Define(absl::StrCat(name, "_IS_HALF"), type == DataType::kFloat16 ? 1 : 0)
      .Define(absl::StrCat(name, "_IS_SIGNED"), IsSigned(type) ? 1 : 0);
}

}  // namespace clserve
