#include "server/opencl/platforms.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

namespace clserve {
namespace {

constexpr char kNvidiaLibrary[] = "libnvidia-opencl.so.1";
// The ICD loader reads the files in this folder once, in place of those in its default one.
constexpr char kVendorsVariable[] = "OCL_ICD_VENDORS";

// The libraries that the loader would load by default.
std::vector<std::string> ListedDrivers() {
  const char* folder = std::getenv("OPENCL_VENDOR_PATH");
  std::vector<std::string> libraries;
  std::error_code no_folder;
  for (const auto& entry : std::filesystem::directory_iterator(
           folder != nullptr ? folder : "/etc/OpenCL/vendors", no_folder)) {
    std::string library;
    if (entry.path().extension() == ".icd" && std::getline(std::ifstream(entry.path()), library)) {
      libraries.push_back(library);
    }
  }
  return libraries;
}

// A new temporary folder with ICD files for the listed drivers and NVIDIA's. Empty if there is no
// need of one, or no way to make it.
std::string FolderThatAddsNvidia() {
  if (std::getenv(kVendorsVariable) != nullptr || !HasNvidiaDriver()) return "";
  std::vector<std::string> libraries = ListedDrivers();
  for (const std::string& library : libraries) {
    if (library.find("libnvidia-opencl") != std::string::npos) return "";
  }
  libraries.emplace_back(kNvidiaLibrary);

  std::error_code error;
  std::string folder = std::filesystem::temp_directory_path(error) / "clserve-icd-XXXXXX";
  if (error || mkdtemp(folder.data()) == nullptr) return "";
  // Older versions of Khronos's loader need the slash.
  folder += '/';
  for (size_t i = 0; i < libraries.size(); ++i) {
    if (!(std::ofstream(folder + std::to_string(i) + ".icd") << libraries[i] << std::endl)) {
      std::filesystem::remove_all(folder, error);
      return "";
    }
  }
  return folder;
}

}  // namespace

bool HasNvidiaDriver() { return dlopen(kNvidiaLibrary, RTLD_LAZY) != nullptr; }

std::vector<cl::Platform> LoadPlatforms() {
  const std::string folder = FolderThatAddsNvidia();
  if (!folder.empty()) setenv(kVendorsVariable, folder.c_str(), /*overwrite=*/1);
  // Having no platform is an error that leaves the list empty.
  std::vector<cl::Platform> platforms;
  cl::Platform::get(&platforms);
  if (!folder.empty()) {
    unsetenv(kVendorsVariable);
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
  }
  return platforms;
}

}  // namespace clserve
