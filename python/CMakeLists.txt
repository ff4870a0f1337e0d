# Against the stable ABI, so that one build serves Python 3.10 and every later version.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
add_custom_target(python_modules)

function(add_python_module name library)
    Python_add_library(${name} MODULE ${ARGN} native/binding.c)
    target_compile_definitions(${name} PRIVATE Py_LIMITED_API=0x030A0000)
    target_link_libraries(${name} PRIVATE ${library})
    set_target_properties(${name} PROPERTIES SUFFIX .abi3.so C_VISIBILITY_PRESET hidden INSTALL_RPATH_USE_LINK_PATH ON)
    # The CUDA runtime inside must not meet PyTorch's own.
    if(NOT APPLE)
        target_link_options(${name} PRIVATE LINKER:--exclude-libs,ALL)
    endif()
    add_dependencies(python_modules ${name})
    install(TARGETS ${name} LIBRARY DESTINATION lockstep COMPONENT python EXCLUDE_FROM_ALL)
endfunction()

add_python_module(_native lockstep_kernels native/module.c native/requests.c)

# A module of its own, so that the kernels load on a machine that lacks the runner's libraries.
set(runner_sources native/runner.c native/replies.c native/training.c native/embeddings.c)
if(TARGET lockstep_hub)
    add_python_module(_runner lockstep_hub ${runner_sources})
    target_compile_definitions(_runner PRIVATE LS_PYTHON_HAS_HUB)
elseif(TARGET lockstep)
    add_python_module(_runner lockstep ${runner_sources})
endif()

# The command is there even where the program could not be built, to say why.
install(FILES ${PROJECT_SOURCE_DIR}/packaging/wheel/_lockstep_command.py DESTINATION . COMPONENT python EXCLUDE_FROM_ALL)
if(TARGET lockstep_cli)
    add_dependencies(python_modules lockstep_cli)
    install(PROGRAMS $<TARGET_FILE:lockstep_cli> DESTINATION lockstep/bin COMPONENT python EXCLUDE_FROM_ALL)
endif()
