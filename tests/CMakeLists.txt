pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

sources_in(support_sources tests/support)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC . ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(test_support PUBLIC LS_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(test_support PUBLIC lockstep PkgConfig::CMOCKA PkgConfig::JANSSON)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64")
    target_compile_options(test_support PUBLIC -fno-tree-vectorize) # GCC 12 crashes on the references' loops of fmax
endif()

# Each file in unit/ is one cmocka program.
sources_in(unit_sources tests/unit)
foreach(source ${unit_sources})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE test_support)
    add_test(NAME ${name} COMMAND ${name})
endforeach()
if(LOCKSTEP_VULKAN_INCLUDE)
    foreach(name device metal)
        add_executable(test_vulkan_${name} vulkan/test_${name}.c)
        target_include_directories(test_vulkan_${name} SYSTEM PRIVATE ${LOCKSTEP_VULKAN_INCLUDE})
        target_link_libraries(test_vulkan_${name} PRIVATE test_support)
        add_test(NAME test_vulkan_${name} COMMAND test_vulkan_${name})
    endforeach()
    foreach(dialect METAL SPIRV)
        set(module ${CMAKE_CURRENT_BINARY_DIR}/probe.${dialect}.spv)
        compile_shader(${shader_folder}/runtime/probe.comp ${module} PLAIN ${dialect})
        target_sources(test_vulkan_metal PRIVATE ${module})
        target_compile_definitions(test_vulkan_metal PRIVATE PROBE_FOR_${dialect}="${module}")
    endforeach()
endif()
set_tests_properties(test_gpu_memory PROPERTIES RUN_SERIAL ON)

add_executable(lockstep_faulty faulty_isas.c)
target_include_directories(lockstep_faulty PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(lockstep_faulty PRIVATE cli_objects)

# For cli/test_saved_files.py.
add_executable(host_with_locale host_with_locale.c)
target_link_libraries(host_with_locale PRIVATE lockstep)

# fuzz/ is a project of its own. This keeps its sources compiling, and shows them to the linter.
sources_in(fuzz_sources tests/fuzz)
add_library(fuzz_objects OBJECT ${fuzz_sources})
target_include_directories(fuzz_objects PRIVATE ${PROJECT_SOURCE_DIR}/app)
target_link_libraries(fuzz_objects PRIVATE test_support)

# For reference/test_templates.py.
add_executable(render_chat render_chat.c)
target_link_libraries(render_chat PRIVATE lockstep PkgConfig::JANSSON)
