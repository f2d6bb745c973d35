# Adds the CUDA device to liboneway where nvcc is found, and sets ONEWAY_HAS_CUDA. Nothing of NVIDIA's is linked: each
# kernel file becomes a fat binary that the program embeds, and hands to the driver that it loads.
option(ONEWAY_CUDA "Build the CUDA device where nvcc is found" ON)
option(ONEWAY_CUDA_SIMULATED "Save nvcc's time, and build a CUDA device that only the tests' simulator can run" OFF)
# A card also runs the code of an earlier minor version, and compiles the PTX of any earlier architecture.
set(usual_architectures 75 80 90 100 120)
if(ONEWAY_SANITIZE) # which check only the host's code
  set(usual_architectures 80)
endif()
set(ONEWAY_CUDA_ARCHITECTURES "${usual_architectures}" CACHE STRING "The GPU architectures to compile for")

set(cuda_folder ${PROJECT_SOURCE_DIR}/src/device/cuda)
if(ONEWAY_CUDA AND WIN32) # fat binaries and headers are the same on every system, so this one's toolkit serves
  find_program(CUDAToolkit_NVCC_EXECUTABLE nvcc PATHS /usr/local/cuda/bin)
  get_filename_component(nvcc_folder "${CUDAToolkit_NVCC_EXECUTABLE}" REALPATH)
  get_filename_component(nvcc_folder "${nvcc_folder}" DIRECTORY)
  # Not where the headers lie among Linux's own.
  if(EXISTS ${nvcc_folder}/../include/cublasLt.h AND NOT EXISTS ${nvcc_folder}/../include/stdio.h)
    set(CUDAToolkit_INCLUDE_DIRS ${nvcc_folder}/../include)
    set(CUDAToolkit_FOUND ON)
  endif()
elseif(ONEWAY_CUDA)
  find_package(CUDAToolkit 12 QUIET)
endif()
if(ONEWAY_CUDA AND CUDAToolkit_NVCC_EXECUTABLE AND NOT WIN32)
  find_path(ONEWAY_CUBLAS_INCLUDE cublasLt.h HINTS ${CUDAToolkit_INCLUDE_DIRS} DOC "The folder of cublasLt.h")
  if(NOT CUDAToolkit_FOUND OR NOT ONEWAY_CUBLAS_INCLUDE)
    set(CUDAToolkit_FOUND OFF)
    message(WARNING "Building without CUDA: it needs CUDA 12 or later with cuBLAS's headers, and the toolkit of "
                    "${CUDAToolkit_NVCC_EXECUTABLE} is older or lacks them. In a new build folder, "
                    "-DCUDAToolkit_ROOT=FOLDER names another; -DONEWAY_CUDA=OFF ends this warning.")
  elseif(NOT ONEWAY_CUBLAS_INCLUDE IN_LIST CUDAToolkit_INCLUDE_DIRS)
    list(APPEND CUDAToolkit_INCLUDE_DIRS ${ONEWAY_CUBLAS_INCLUDE})
  endif()
endif()
if(NOT ONEWAY_CUDA OR NOT CUDAToolkit_NVCC_EXECUTABLE OR NOT CUDAToolkit_FOUND)
  set(ONEWAY_HAS_CUDA OFF)
  target_sources(liboneway PRIVATE ${cuda_folder}/absent.c)
  return()
endif()
set(ONEWAY_HAS_CUDA ON)

execute_process(COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} --list-gpu-arch OUTPUT_VARIABLE known_architectures)
string(REGEX MATCHALL "[0-9]+" known_architectures "${known_architectures}")
set(nvcc_targets)
set(unknown_architectures "")
foreach(architecture ${ONEWAY_CUDA_ARCHITECTURES})
  if(NOT architecture IN_LIST known_architectures)
    list(APPEND unknown_architectures ${architecture})
    continue()
  endif()
  list(APPEND nvcc_targets -gencode arch=compute_${architecture},code=sm_${architecture})
  if(architecture LESS_EQUAL 90 OR NOT ptx_architecture)
    set(ptx_architecture ${architecture})
  endif()
endforeach()
list(REMOVE_ITEM unknown_architectures 100 120) # an nvcc before 12.8 serves these with PTX
if(unknown_architectures OR NOT ptx_architecture)
  message(FATAL_ERROR "ONEWAY_CUDA_ARCHITECTURES is \"${ONEWAY_CUDA_ARCHITECTURES}\", but "
                      "${CUDAToolkit_NVCC_EXECUTABLE} knows only these: ${known_architectures}")
endif()
list(APPEND nvcc_targets -gencode arch=compute_${ptx_architecture},code=compute_${ptx_architecture})

file(GLOB cuda_kernel_sources CONFIGURE_DEPENDS ${cuda_folder}/kernels/*.cu)
set(embedded_sources ${cuda_kernel_sources})
if(ONEWAY_CUDA_SIMULATED) # it compiles the kernels itself, and needs only some module to load
  list(GET cuda_kernel_sources 0 embedded_sources)
endif()
set(embedding "// Written by cmake/cuda.cmake.\n")
if(WIN32)
  set(section_start ".data")
  set(section_end ".text")
else()
  set(section_start ".pushsection .rodata")
  set(section_end ".popsection")
  set(hidden "__attribute__((visibility(\"hidden\"))) ")
endif()
set(images)
set(image_names)
foreach(source ${embedded_sources})
  get_filename_component(name ${source} NAME_WE)
  set(image ${PROJECT_BINARY_DIR}/cuda/${name}.fatbin)
  add_custom_command(
    OUTPUT ${image}
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} --fatbin -std=c++17 ${nvcc_targets} -Xptxas --warn-on-spills
            $<$<BOOL:${ONEWAY_WERROR}>:--Werror=all-warnings> -I${PROJECT_SOURCE_DIR}/src -I${PROJECT_SOURCE_DIR}/include
            -MD -MF ${image}.d -o ${image} ${source}
    DEPENDS ${source}
    DEPFILE ${image}.d
    COMMAND_EXPAND_LISTS)
  list(APPEND images ${image})
  string(APPEND embedding
         "__asm__(\"${section_start}\\n.balign 64\\now_image_${name}: .incbin \\\"${image}\\\"\\n${section_end}\");\n"
         "extern ${hidden}const char ow_image_${name}[];\n")
  string(APPEND image_names "ow_image_${name}, ")
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/cuda/images.c
     CONTENT "${embedding}const void *const ow_cuda_images[] = {${image_names}0};\n" @ONLY)
set_source_files_properties(${PROJECT_BINARY_DIR}/cuda/images.c PROPERTIES OBJECT_DEPENDS "${images}")

file(GLOB cuda_sources CONFIGURE_DEPENDS ${cuda_folder}/*.c ${cuda_folder}/ops/*.c)
list(REMOVE_ITEM cuda_sources ${cuda_folder}/absent.c)
include(${CMAKE_CURRENT_LIST_DIR}/cudnn.cmake)
target_sources(liboneway PRIVATE ${cuda_sources} ${PROJECT_BINARY_DIR}/cuda/images.c)
target_include_directories(liboneway SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
