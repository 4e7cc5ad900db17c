// Comes before every program. A program may #include other files by their path below kernels/;
// each is pasted once, at its first mention, whatever #if surrounds it.
//
// Every program is compiled with GPU_SHAPE and CPU_SHAPE, one as 1 and the other as 0; with
// NVIDIA_PTX where inline PTX works; with NVIDIA_SM80 where it has Ampere's instructions; and with
// HOST_HAS_VNNI and HOST_HAS_VECTOR_POPCOUNT on a CPU that has AVX-512's integer dot products and
// its counts of bits.

// The same bits on every device: nothing is fused unless it says fma.
#pragma OPENCL FP_CONTRACT OFF
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable

// CONCAT(uchar, 16) is uchar16, after expanding both arguments.
#define CONCAT_EXPANDED(a, b) a##b
#define CONCAT(a, b) CONCAT_EXPANDED(a, b)

#define GROUP_OF(size) __attribute__((reqd_work_group_size(size, 1, 1)))
#define INLINE static inline __attribute__((always_inline))

// An instruction in inline PTX that only Hopper has, for programs made with Program::ForHopper,
// which defines NVIDIA_SM90A. The compiler sees a comment, and ProgramCache then uncovers it.
#define SM90A(instruction) "//sm_90a: " instruction ";\n"
