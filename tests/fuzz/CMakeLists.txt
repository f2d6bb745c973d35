# Every build replays the inputs. scripts/fuzz.sh configures the one that also has the program `fuzzer`.
option(ONEWAY_FUZZ "Build the fuzzer, which needs clang and ONEWAY_SANITIZE=address,undefined" OFF)

file(GLOB target_sources CONFIGURE_DEPENDS targets/*.c)
add_library(fuzz_targets STATIC ${target_sources} fuzzer.c mutator.c) # the last two only for the linters
target_link_libraries(fuzz_targets PUBLIC test_support)
target_link_libraries(test_fuzz_inputs PRIVATE fuzz_targets)
if(NOT ONEWAY_FUZZ)
  return()
endif()

# The library again, with counters for libFuzzer, and without the kernels: clang takes minutes to instrument those.
file(GLOB_RECURSE reader_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/*.c)
list(FILTER reader_sources INCLUDE REGEX
     "/src/((base|os|tensor|format|op|graph|model|data|options)/|diffusion/vae/original_names|output/(checkpoint/file|export/template_defaults))")
list(FILTER reader_sources EXCLUDE REGEX ${other_system})
add_library(readers STATIC ${reader_sources})
target_compile_options(readers PRIVATE -fsanitize=fuzzer-no-link)
foreach(property COMPILE_DEFINITIONS INCLUDE_DIRECTORIES LINK_LIBRARIES)
  get_target_property(value liboneway ${property})
  if(value)
    set_target_properties(readers PROPERTIES ${property} "${value}" INTERFACE_${property} "${value}")
  endif()
endforeach()

target_compile_definitions(readers PRIVATE OW_BUILD_FOLDER="${PROJECT_BINARY_DIR}")

add_executable(fuzzer fuzzer.c mutator.c ${target_sources} ../support/test.c)
target_include_directories(fuzzer PRIVATE ..)
target_link_libraries(fuzzer PRIVATE readers PkgConfig::CMOCKA -fsanitize=fuzzer -Wl,--wrap=ow_arena_alloc)
