# The programs of `make gpu-kit`, in the folder kit/. To keep the kit small they share one library, which exports all of
# liboneway. They find the system's libraries in the kit's lib/, and their goldens from the working folder.
if(NOT ONEWAY_HAS_CUDA OR ONEWAY_SANITIZE OR NOT CMAKE_SYSTEM_NAME STREQUAL Linux)
  return()
endif()

add_library(oneway_kit SHARED EXCLUDE_FROM_ALL $<TARGET_OBJECTS:liboneway> ${kernel_objects} ${support_sources})
add_dependencies(oneway_kit liboneway)
get_target_property(dependencies liboneway LINK_LIBRARIES)
target_link_libraries(oneway_kit PUBLIC PkgConfig::CMOCKA PkgConfig::LIBRARIES m PRIVATE ${dependencies})
target_include_directories(oneway_kit PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_compile_definitions(oneway_kit PUBLIC SOURCE_FOLDER=".")
target_link_options(oneway_kit PRIVATE LINKER:--gc-sections)
add_custom_target(gpu_kit)

function(place_in_kit target)
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/kit
                                             LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/kit EXPORT_COMPILE_COMMANDS OFF
                                             INSTALL_RPATH "$ORIGIN;$ORIGIN/../../lib" BUILD_WITH_INSTALL_RPATH ON)
  add_dependencies(gpu_kit ${target})
endfunction()

function(add_kit_program name)
  add_executable(kit_${name} EXCLUDE_FROM_ALL ${ARGN})
  target_link_libraries(kit_${name} PRIVATE oneway_kit)
  set_target_properties(kit_${name} PROPERTIES OUTPUT_NAME ${name})
  place_in_kit(kit_${name})
endfunction()

place_in_kit(oneway_kit)
add_kit_program(oneway $<TARGET_OBJECTS:oneway>)
add_dependencies(kit_oneway oneway)
foreach(name make_inputs gpu_attention)
  add_kit_program(bench_${name} ${PROJECT_SOURCE_DIR}/bench/${name}.c)
endforeach()
foreach(name cuda_ops cuda_blocks cuda_delta cuda_flash cuda_fusion cuda_products cuda_watchdog cuda_experts cuda_scaled
             cuda_training cuda_vision cudnn)
  add_kit_program(test_${name} ${PROJECT_SOURCE_DIR}/tests/cuda/test_${name}.c)
endforeach()
