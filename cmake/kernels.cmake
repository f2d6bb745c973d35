# Compiles the CPU kernels once for each instruction set, into `kernel_objects`. The program picks one when it runs.
include(CheckCSourceCompiles)
include(CheckCSourceRuns)

file(GLOB kernel_sources CONFIGURE_DEPENDS src/device/cpu/kernels/*.c)
set(kernel_objects)

function(add_kernels isa)
  add_library(kernels_${isa} OBJECT ${kernel_sources})
  target_compile_definitions(kernels_${isa} PRIVATE OW_ISA=${isa} OW_ISA_${isa})
  target_compile_options(kernels_${isa} PRIVATE ${ARGN})
  set(kernel_objects ${kernel_objects} $<TARGET_OBJECTS:kernels_${isa}> PARENT_SCOPE)
endfunction()

# The bf16 and int8 micro-kernels whose files end in `_${isa}.c`, on the vectors of the kernels `width`. They are left
# out unless the compiler takes the flags and its assembler knows `instruction`; cpu.c then lacks OW_HAS_<ISA>.
function(add_low_precision_kernels isa width instruction)
  string(TOUPPER OW_HAS_${isa} available)
  list(JOIN ARGN " " CMAKE_REQUIRED_FLAGS)
  check_c_source_compiles("int main(void) { __asm__(\"${instruction}\"); return 0; }" ${available})
  if(NOT ${available})
    return()
  endif()
  file(GLOB sources CONFIGURE_DEPENDS src/device/cpu/low_precision/*_${isa}.c)
  add_library(low_precision_${isa} OBJECT ${sources})
  target_compile_definitions(low_precision_${isa} PRIVATE OW_ISA_${width})
  target_compile_options(low_precision_${isa} PRIVATE ${ARGN})
  set_property(SOURCE src/device/cpu/cpu.c APPEND PROPERTY COMPILE_DEFINITIONS ${available})
  set(kernel_objects ${kernel_objects} $<TARGET_OBJECTS:low_precision_${isa}> PARENT_SCOPE)
endfunction()

add_kernels(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2_flags -mavx2 -mfma -mf16c)
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  add_kernels(avx2 ${avx2_flags})
  add_low_precision_kernels(avx2 avx2 "vpmaddwd %ymm0, %ymm0, %ymm0" ${avx2_flags})
  add_low_precision_kernels(avx_vnni avx2 "{vex} vpdpbusd %ymm0, %ymm0, %ymm0" ${avx2_flags} -mavxvnni)
  # A build with sanitizers is for this machine, and slow to make, so it leaves out kernels that cannot run here.
  # Threads do the same on any of them.
  if(ONEWAY_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
    check_c_source_runs("int main(void) { return __builtin_cpu_supports(\"avx512f\") != 0; }" ONEWAY_LACKS_AVX512)
  endif()
  if((ONEWAY_SANITIZE AND ONEWAY_LACKS_AVX512) OR ONEWAY_SANITIZE STREQUAL "thread"
     OR CMAKE_BUILD_TYPE STREQUAL "Quick") # see windows.cmake
    set_property(SOURCE src/device/cpu/cpu.c APPEND PROPERTY COMPILE_DEFINITIONS ow_kernels_avx512=ow_kernels_avx2)
    return()
  endif()
  add_kernels(avx512 ${avx512_flags})
  add_low_precision_kernels(avx512_vnni avx512 "vpdpbusd %zmm0, %zmm0, %zmm0" ${avx512_flags} -mavx512vnni)
  add_low_precision_kernels(avx512_bf16 avx512 "vdpbf16ps %zmm0, %zmm0, %zmm0" ${avx512_flags} -mavx512bf16)
  target_compile_definitions(kernels_avx512 PRIVATE $<$<BOOL:${OW_HAS_AVX512_BF16}>:OW_HAS_AVX512_BF16>) # for gemv.c
  add_low_precision_kernels(amx avx512 "tilerelease" ${avx512_flags} -mamx-tile -mamx-bf16 -mamx-int8)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_kernels(neon)
  add_low_precision_kernels(neon_dot neon "sdot v0.4s, v0.16b, v0.16b" -march=armv8.2-a+dotprod)
  add_low_precision_kernels(neon_bf16 neon "bfmmla v0.4s, v0.8h, v0.8h" -march=armv8.2-a+bf16)
endif()
