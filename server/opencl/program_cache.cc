#include "server/opencl/program_cache.h"

#include <set>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "kernels/sources.h"
#include "server/base/clock.h"
#include "server/base/log.h"

namespace clserve {
namespace {

// Drivers look for #include on disk, and do not cache programs that are compiled with headers and
// then linked, so includes are pasted here.
absl::Status PasteKernelFile(absl::string_view file, std::set<std::string>& pasted,
                             std::string& source) {
  if (!pasted.emplace(file).second) return absl::OkStatus();
  const char* text = KernelSource(file);
  if (text == nullptr) return absl::InternalError(absl::StrCat("there is no kernel file ", file));
  int line_number = 1;
  const auto mark_place = [&] {
    absl::StrAppend(&source, "#line ", line_number, " \"", file, "\"\n");
  };
  mark_place();
  for (absl::string_view line : absl::StrSplit(text, '\n')) {
    ++line_number;
    if (absl::ConsumePrefix(&line, "#include \"")) {
      // Headers that C++ includes too are named from the project's root.
      absl::ConsumePrefix(&line, "kernels/");
      RETURN_IF_ERROR(PasteKernelFile(line.substr(0, line.find('"')), pasted, source));
      mark_place();
    } else {
      absl::StrAppend(&source, line == "#pragma once" ? "" : line, "\n");
    }
  }
  return absl::OkStatus();
}

absl::Status Compile(const cl::Program& loaded, const Program& program,
                     const std::string& options) {
  const cl_int error = loaded.build(options.c_str());
  if (error != CL_BUILD_PROGRAM_FAILURE) {
    return CheckCl(error, absl::StrCat("compile ", program.file()));
  }
  const std::string log = loaded.getBuildInfo<CL_PROGRAM_BUILD_LOG>().front().second;
  return absl::InternalError(
      absl::StrCat(program.file(), program.defines(), " does not compile:\n", log));
}

// NVIDIA's compiler of OpenCL C cannot be asked for the target sm_90a. But the binary that it
// returns is the text of PTX, and the driver accepts that text with another target.
absl::StatusOr<cl::Program> LoadForHopper(const cl::Context& context, const cl::Program& built) {
  const std::vector<unsigned char> binary = built.getInfo<CL_PROGRAM_BINARIES>().front();
  const std::string ptx =
      absl::StrReplaceAll(std::string(binary.begin(), binary.end()),
                          {{".target sm_90", ".target sm_90a"}, {"//sm_90a: ", ""}});
  cl_int error = CL_SUCCESS;
  cl::Program loaded(context, context.getInfo<CL_CONTEXT_DEVICES>(),
                     cl::Program::Binaries{{ptx.begin(), ptx.end()}}, nullptr, &error);
  RETURN_IF_ERROR(CheckCl(error, "load a program for Hopper"));
  return loaded;
}

}  // namespace

absl::StatusOr<cl::Program> ProgramCache::Get(const Program& program) {
  MutexLock lookup(mutex_);
  Entry& entry = entries_[program.file() + program.defines()];
  lookup.Unlock();
  const MutexLock building(entry.building);
  if (entry.built() == nullptr) {
    ASSIGN_OR_RETURN(entry.built, Build(program));
  }
  return entry.built;
}

absl::StatusOr<cl::Program> ProgramCache::Build(const Program& program) {
  const Clock::time_point start = Clock::now();
  std::set<std::string> pasted;
  std::string source;
  RETURN_IF_ERROR(PasteKernelFile("prelude.cl", pasted, source));
  RETURN_IF_ERROR(PasteKernelFile(program.file(), pasted, source));
  cl_int error = CL_SUCCESS;
  cl::Program built(context_, source, /*build=*/false, &error);
  RETURN_IF_ERROR(CheckCl(error, "load a program"));
  RETURN_IF_ERROR(Compile(built, program, options_ + program.defines()));
  if (program.is_for_hopper()) {
    ASSIGN_OR_RETURN(built, LoadForHopper(context_, built));
    RETURN_IF_ERROR(Compile(built, program, ""));
  }
  ++compiles_;
  Log(LogLevel::kDebug, "compiled",
      {{"program", program.file() + program.defines()},
       {"seconds", absl::StrCat(SecondsSince(start))}});
  return built;
}

}  // namespace clserve
