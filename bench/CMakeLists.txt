foreach(name limits operations sweep_maths)
    add_executable(${name} ${name}.c)
    target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
    target_link_libraries(${name} PRIVATE lockstep_kernels)
endforeach()

if(LOCKSTEP_HAS_CUDA)
    add_executable(gpu_limit gpu_limit.cu)
endif()
