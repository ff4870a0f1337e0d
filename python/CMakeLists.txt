# Against the stable ABI, so that one build serves Python 3.10 and every later version.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
Python_add_library(_native MODULE native/module.c native/requests.c)
target_compile_definitions(_native PRIVATE Py_LIMITED_API=0x030A0000)
target_link_libraries(_native PRIVATE lockstep_kernels)
set_target_properties(_native PROPERTIES SUFFIX .abi3.so C_VISIBILITY_PRESET hidden)

# The CUDA runtime inside must not meet PyTorch's own.
if(NOT APPLE)
    target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
endif()

install(TARGETS _native LIBRARY DESTINATION lockstep COMPONENT python EXCLUDE_FROM_ALL)
