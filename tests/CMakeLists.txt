# Each test_*.c below this folder is one cmocka program. All may use support/.
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC .)
target_compile_definitions(test_support PUBLIC SOURCE_FOLDER="${PROJECT_SOURCE_DIR}"
                                               PROGRAM="${PROJECT_BINARY_DIR}/oneway")
target_link_libraries(test_support PUBLIC liboneway PkgConfig::CMOCKA)

if(ONEWAY_SANITIZE MATCHES "thread")
  set(launcher bash ${PROJECT_SOURCE_DIR}/scripts/run-under-tsan.sh)
endif()

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS test_*.c)
if(ONEWAY_HAS_CUDA)
  add_subdirectory(simulator)
else()
  list(FILTER test_sources EXCLUDE REGEX "/tests/cuda/")
endif()
foreach(source ${test_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support)
  add_test(NAME ${name} COMMAND ${launcher} $<TARGET_FILE:${name}>)
  set_tests_properties(${name} PROPERTIES TIMEOUT 600)
  if(source MATCHES "/tests/cuda/")
    add_dependencies(${name} simulator)
    set_property(TEST ${name} PROPERTY ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:simulator>)
  endif()
  file(STRINGS ${source} runs_the_program REGEX "(^|[^A-Z_])PROGRAM([^A-Z_]|$)")
  if(runs_the_program)
    add_dependencies(${name} oneway)
  endif()
endforeach()

add_subdirectory(fuzz)

# For trying one instruction set by hand. scripts/test-isa.sh builds the same program for emulators.
add_executable(cross_ops device/cross_ops.c)
target_link_libraries(cross_ops PRIVATE test_support)
