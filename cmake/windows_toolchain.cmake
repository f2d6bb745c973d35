# Builds for 64-bit Windows with MinGW-w64, against what scripts/windows-libraries.sh put in the build folder.
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR x86_64)
set(CMAKE_C_COMPILER x86_64-w64-mingw32-gcc)
set(CMAKE_RC_COMPILER x86_64-w64-mingw32-windres)
set(CMAKE_CROSSCOMPILING_EMULATOR wine)

set(WINDOWS_LIBRARIES ${CMAKE_BINARY_DIR}/libraries CACHE PATH "What scripts/windows-libraries.sh filled")
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES WINDOWS_LIBRARIES)
set(CMAKE_C_FLAGS_INIT -specs=${WINDOWS_LIBRARIES}/Library/ucrt.specs)
set(CMAKE_PREFIX_PATH ${WINDOWS_LIBRARIES}/Library)
set(ENV{PKG_CONFIG_LIBDIR} ${WINDOWS_LIBRARIES}/pkgconfig)
set(ENV{PKG_CONFIG_PATH} "")
set(PKG_CONFIG_USE_CMAKE_PREFIX_PATH OFF)
