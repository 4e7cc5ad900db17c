// Lets one header serve both C++ and OpenCL C, so that a struct which the host passes to a kernel
// has a single definition. Such a header is a .h file under kernels/, and both languages include it
// by its path from the project's root:
//
//   #include "kernels/shared.h"
//
//   BEGIN_SHARED(clserve::knn)
//   SHARED_STRUCT(Sweep) {
//     uint32_t begin;
//   };
//   END_SHARED
//
// Fields have the types below, float or double, which both languages lay out alike.
#pragma once

#ifdef __cplusplus

#include <cstdint>

#define BEGIN_SHARED(name) namespace name {
#define END_SHARED }
#define SHARED_STRUCT(name) struct name
#define SHARED_FUNCTION inline

#else

#define uint8_t uchar
#define int32_t int
#define uint32_t uint
#define int64_t long
#define uint64_t ulong

#define BEGIN_SHARED(name)
#define END_SHARED
#define SHARED_STRUCT(name) \
  typedef struct name name; \
  struct name
#define SHARED_FUNCTION INLINE

#endif
