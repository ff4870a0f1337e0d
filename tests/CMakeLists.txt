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
set_tests_properties(test_gpu_memory PROPERTIES RUN_SERIAL ON)

add_executable(lockstep_faulty faulty_isas.c)
target_include_directories(lockstep_faulty PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(lockstep_faulty PRIVATE cli_objects)

# For reference/test_templates.py.
add_executable(render_chat render_chat.c)
target_link_libraries(render_chat PRIVATE lockstep PkgConfig::JANSSON)
