// OpenCL-CLHPP on the OpenCL 1.2 API. Only this folder includes it.
#pragma once

#define CL_HPP_MINIMUM_OPENCL_VERSION 120
#define CL_HPP_TARGET_OPENCL_VERSION 120
#include <CL/opencl.hpp>

#include "common/status_macros.h"

namespace clserve {

// The one conversion of OpenCL's errors. `action` is what was tried, or a kernel's name.
inline absl::Status CheckCl(cl_int error, absl::string_view action) {
  if (error == CL_SUCCESS) return absl::OkStatus();
  if (error == CL_MEM_OBJECT_ALLOCATION_FAILURE || error == CL_OUT_OF_HOST_MEMORY) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the OpenCL driver is out of memory (", action, ")"));
  }
  return absl::InternalError(absl::StrCat("OpenCL error ", error, " (", action, ")"));
}

}  // namespace clserve
