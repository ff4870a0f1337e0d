add_custom_target(examples)

function(add_example source library)
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE ${library})
    add_dependencies(examples ${name})
endfunction()

if(TARGET lockstep)
    add_example(generate.c lockstep)
endif()

add_example(norm_and_softmax.c lockstep::kernels)
add_test(NAME example_norm_and_softmax COMMAND norm_and_softmax)

if(LOCKSTEP_HAS_CUDA)
    add_example(warp_softmax.cu lockstep::kernels)
    target_compile_options(warp_softmax PRIVATE --use_fast_math) # which changes none of the header's results
    add_test(NAME example_warp_softmax COMMAND warp_softmax)
    set_tests_properties(example_warp_softmax PROPERTIES SKIP_REGULAR_EXPRESSION "^skipped")
endif()
