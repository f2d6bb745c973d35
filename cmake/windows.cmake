# What every target needs on Windows. cmake/windows_toolchain.cmake chooses the compiler.
add_compile_definitions(_WIN32_WINNT=0x0A00 _POSIX_THREAD_SAFE_FUNCTIONS __USE_MINGW_ANSI_STDIO=0)
include_directories(SYSTEM ${WINDOWS_LIBRARIES}/Library/include)
# GCC aligns the stack to only 16 bytes there, yet spills wider vectors with instructions that need more.
add_compile_options(-Wa,-muse-unaligned-vector-move)
# It would check formats against a C library that is not the one in use, and that lacks %zu.
add_compile_options(-Wformat=0)
add_link_options(-Wl,--stack,8388608) # as on Linux
set(CMAKE_C_FLAGS_QUICK -O0)          # a build type that only shows that it builds

set(OW_HAS_AMX OFF CACHE INTERNAL "") # GCC's intrinsics take a stride as a `long`, which is too short here
set(ONEWAY_CUDNN OFF CACHE BOOL "" FORCE) # its frontend is C++

# Every program gets the manifest, once.
set(manifest ${CMAKE_CURRENT_LIST_DIR}/windows.manifest)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${manifest})
file(WRITE ${PROJECT_BINARY_DIR}/manifest.rc "1 24 \"${manifest}\"\n")
execute_process(COMMAND ${CMAKE_RC_COMPILER} manifest.rc manifest.o WORKING_DIRECTORY ${PROJECT_BINARY_DIR})
add_link_options(${PROJECT_BINARY_DIR}/manifest.o)

# Templates must round a half to even, as Python does. MinGW's own printf does so, and Windows' does not.
file(GLOB template_sources CONFIGURE_DEPENDS src/format/jinja/*.c)
set_property(SOURCE ${template_sources} PROPERTY COMPILE_OPTIONS -U__USE_MINGW_ANSI_STDIO -D__USE_MINGW_ANSI_STDIO=1)
