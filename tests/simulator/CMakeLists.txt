# One library that stands in for the driver, cuBLASLt and NCCL, with the kernels compiled for the CPU. It is only for tests.
enable_language(CXX)
get_directory_property(options COMPILE_OPTIONS)
list(FILTER options EXCLUDE REGEX "prototypes|sanitize") # sanitizers cannot follow its threads from stack to stack
set_directory_properties(PROPERTIES COMPILE_OPTIONS "${options}" LINK_OPTIONS "")

file(GLOB simulator_sources CONFIGURE_DEPENDS *.cpp)
set_source_files_properties(${cuda_kernel_sources} PROPERTIES LANGUAGE CXX)
add_library(simulator SHARED ${simulator_sources} ${cuda_kernel_sources})
set_target_properties(simulator PROPERTIES OUTPUT_NAME cuda SOVERSION 1 CXX_STANDARD 17)
target_compile_definitions(simulator PRIVATE OW_SIMULATED)
target_compile_options(simulator PRIVATE -xc++ -O2 -fno-strict-aliasing -Wno-unknown-pragmas)
target_include_directories(simulator PRIVATE .)
target_include_directories(simulator SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
add_custom_command(TARGET simulator POST_BUILD
                   COMMAND ${CMAKE_COMMAND} -E create_symlink $<TARGET_FILE_NAME:simulator>
                           $<TARGET_FILE_DIR:simulator>/libcublasLt.so.${CUDAToolkit_VERSION_MAJOR}
                   COMMAND ${CMAKE_COMMAND} -E create_symlink $<TARGET_FILE_NAME:simulator>
                           $<TARGET_FILE_DIR:simulator>/libnccl.so.2)
if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.19)
  cmake_language(DEFER DIRECTORY ${PROJECT_SOURCE_DIR}/tests CALL add_dependencies test_cluster simulator)
endif()
