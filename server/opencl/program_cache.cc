#include "server/opencl/program_cache.h"

#include <set>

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
  error = built.build((options_ + program.defines()).c_str());
  if (error == CL_BUILD_PROGRAM_FAILURE) {
    const std::string log = built.getBuildInfo<CL_PROGRAM_BUILD_LOG>().front().second;
    return absl::InternalError(
        absl::StrCat(program.file(), program.defines(), " does not compile:\n", log));
  }
  RETURN_IF_ERROR(CheckCl(error, absl::StrCat("compile ", program.file())));
  ++compiles_;
  Log(LogLevel::kDebug, "compiled",
      {{"program", program.file() + program.defines()},
       {"seconds", absl::StrCat(SecondsSince(start))}});
  return built;
}

}  // namespace clserve
