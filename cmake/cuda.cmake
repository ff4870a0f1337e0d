# Adds the CUDA back end. Its runtime is linked statically and opens the driver only when asked, so the program
# starts on a machine without one.
set(LOCKSTEP_CUDA_ARCHITECTURES "80-real;90" CACHE STRING "GPUs to compile for; newer ones compile the PTX of the last")

if(NOT LOCKSTEP_CUDA)
    message(NOTICE "Building without CUDA, as asked.")
    return()
endif()

if(CMAKE_CUDA_COMPILER)
    set(NVCC ${CMAKE_CUDA_COMPILER})
elseif(NOT "$ENV{CUDACXX}" STREQUAL "")
    set(NVCC $ENV{CUDACXX})
else()
    find_program(NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
endif()
if(NOT NVCC)
    lacks_tools(LOCKSTEP_CUDA "nvcc was not found. To use an NVIDIA GPU, install the CUDA toolkit.")
    return()
endif()

# CMake's own test of a compiler would not say how to build without it.
if(NOT NVCC STREQUAL LOCKSTEP_WORKING_NVCC)
    set(probe ${PROJECT_BINARY_DIR}/CMakeFiles/nvcc_probe.cu)
    file(WRITE ${probe} "#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ < 1201\n#error too old\n#endif\n")
    if(CMAKE_CUDA_HOST_COMPILER OR DEFINED ENV{CUDAHOSTCXX})
        set(host_compiler ${CMAKE_CUDA_HOST_COMPILER} $ENV{CUDAHOSTCXX})
        list(GET host_compiler 0 host_compiler)
        set(host_option -ccbin=${host_compiler})
    endif()
    execute_process(COMMAND ${NVCC} ${host_option} -c ${probe} -o ${probe}.o
                    RESULT_VARIABLE failed OUTPUT_VARIABLE said ERROR_VARIABLE said)
    if(failed)
        message(NOTICE "${said}")
        set(cause "${NVCC} failed (${failed}). It must be of CUDA 12.1 or later, with a g++ that it supports, which CUDAHOSTCXX can name.")
        unset(NVCC CACHE) # so that the next attempt looks again
        stop_for(LOCKSTEP_CUDA "${cause}")
    endif()
    set(LOCKSTEP_WORKING_NVCC ${NVCC} CACHE INTERNAL "")
endif()

message(STATUS "Building CUDA with ${NVCC}; -DLOCKSTEP_CUDA=OFF leaves it out")
set(CMAKE_CUDA_COMPILER ${NVCC})
set(CMAKE_CUDA_ARCHITECTURES ${LOCKSTEP_CUDA_ARCHITECTURES})
if(LOCKSTEP_CUDA_AS_SM86)
    set(CMAKE_CUDA_ARCHITECTURES OFF)
endif()
enable_language(CUDA)

# The first four are the numerics contract.
set(cuda_flags --fmad=false --ftz=true --prec-div=true --prec-sqrt=true -Xcompiler=-Wall,-Wextra,-ffp-contract=off)
if(LOCKSTEP_WERROR)
    list(APPEND cuda_flags --Werror=all-warnings)
endif()
if(LOCKSTEP_CUDA_AS_SM86)
    string(APPEND CMAKE_CUDA_FLAGS " --generate-code=arch=compute_80,code=sm_90")
    target_compile_definitions(lockstep_kernels PRIVATE LS_CUDA_AS_SM86)
endif()

sources_in(cuda_sources src/backend/cuda)
target_sources(lockstep_kernels PRIVATE ${cuda_sources})
set_target_properties(lockstep_kernels lockstep_kernels_shared
                      PROPERTIES CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}" CUDA_STANDARD 17)
target_compile_options(lockstep_kernels PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${cuda_flags}>")
target_compile_definitions(lockstep_kernels PRIVATE LS_WITH_CUDA)
set(LOCKSTEP_HAS_CUDA ON)

# Code with wgmma runs on sm_90 alone, so it is built beside the code that later GPUs can compile.
if("90" IN_LIST CMAKE_CUDA_ARCHITECTURES OR "90-real" IN_LIST CMAKE_CUDA_ARCHITECTURES)
    set_source_files_properties(src/backend/cuda/matmul/grid.cu src/backend/cuda/matmul/pipeline_blocks.cu
                                src/backend/cuda/matmul/pipeline_bytes.cu src/backend/cuda/attention/tiles.cu
                                PROPERTIES COMPILE_OPTIONS
                                --generate-code=arch=compute_90a,code=sm_90a)
endif()

# Spelled out, so that a program in plain C can link the library.
find_library(CUDART cudart_static HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} REQUIRED)
target_link_libraries(lockstep_kernels PUBLIC ${CUDART} stdc++ rt ${CMAKE_DL_LIBS})
target_include_directories(lockstep_kernels SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
