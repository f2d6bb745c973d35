# The operation table as one static program, from the sources that need no library. To build it for another processor:
#
#   cmake -B build/aarch64 -DONEWAY_OPS_ONLY=ON -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
#         -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc
file(GLOB sources CONFIGURE_DEPENDS src/op/*.c src/device/ref/*.c src/device/cpu/*.c tests/support/op_*.c)
foreach(name cpu_features dtype error memory pool system thread)
  list(APPEND sources src/base/${name}.c)
endforeach()
add_executable(cross_ops tests/device/cross_ops.c ${sources} ${kernel_objects})
target_include_directories(cross_ops PRIVATE tests)
target_link_libraries(cross_ops PRIVATE -static Threads::Threads m)
