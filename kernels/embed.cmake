# Writes OUTPUT, which defines KernelSource() over the files in KERNELS.
set(code "#include \"kernels/sources.h\"\n")
string(APPEND code "const char* clserve::KernelSource(absl::string_view file) {\n")
foreach(kernel IN LISTS KERNELS)
  file(READ ${kernel} text)
  string(APPEND code "  if (file == \"${kernel}\") return R\"opencl(${text})opencl\";\n")
endforeach()
file(WRITE ${OUTPUT} "${code}  return nullptr;\n}\n")
