# Adds the Vulkan back end. Its shaders are compiled now and embedded, and the loader is opened only when asked for, so
# the program starts on a machine without one.
if(NOT LOCKSTEP_VULKAN)
    message(NOTICE "Building without Vulkan, as asked.")
    return()
endif()

find_program(GLSLANG NAMES glslang glslangValidator HINTS ENV VULKAN_SDK PATH_SUFFIXES bin)
find_path(VULKAN_HEADERS vulkan/vulkan_core.h HINTS ENV VULKAN_SDK PATH_SUFFIXES include CMAKE_FIND_ROOT_PATH_BOTH)
if(NOT GLSLANG OR NOT VULKAN_HEADERS)
    lacks_tools(LOCKSTEP_VULKAN
                "glslang or the Vulkan headers were not found. To use an AMD, Intel or Apple GPU, run: scripts/packages.sh install vulkan")
    return()
endif()

execute_process(COMMAND ${GLSLANG} --version OUTPUT_VARIABLE said)
string(REGEX MATCH "Glslang Version: [0-9]+:([0-9.]+)" said "${said}")
set(glslang_version ${CMAKE_MATCH_1})
file(STRINGS ${VULKAN_HEADERS}/vulkan/vulkan_core.h recent REGEX "VK_KHR_portability_enumeration 1")
if(NOT glslang_version OR glslang_version VERSION_LESS 12 OR NOT recent)
    stop_for(LOCKSTEP_VULKAN "${GLSLANG} must be glslang 12 or later, and ${VULKAN_HEADERS} must have Vulkan 1.3.216 or later.")
endif()

set(shader_folder ${PROJECT_SOURCE_DIR}/src/backend/vulkan)
set(spirv_folder ${PROJECT_BINARY_DIR}/shaders)
file(GLOB_RECURSE shaders CONFIGURE_DEPENDS ${shader_folder}/*.comp)
file(GLOB_RECURSE shader_includes CONFIGURE_DEPENDS ${shader_folder}/*.glsl ${shader_folder}/interface.h
     ${PROJECT_SOURCE_DIR}/src/numerics/*.h ${PROJECT_SOURCE_DIR}/include/lockstep/scalar.h)
file(MAKE_DIRECTORY ${spirv_folder})

# A shader is compiled plain, and again for each ability that it has a use for, best first.
set(forms_of_probe DOTS)
set(forms_of_matmul_tiles DOTS)
set(forms_of_matmul_few DOTS)
if(glslang_version VERSION_GREATER_EQUAL 13)
    list(PREPEND forms_of_matmul_tiles MATRICES)
    set(forms_of_probe_product HALF_MATRICES)
    set(forms_of_matmul_grid HALF_MATRICES)
    set(forms_of_attention_tiles HALF_MATRICES)
else()
    message(NOTICE "Building Vulkan without cooperative matrices, which speed prompts up and need glslang 13 or later.")
endif()

# compile_shader(SOURCE MODULE [MACRO...])
function(compile_shader source module)
    list(TRANSFORM ARGN PREPEND -D)
    get_filename_component(name ${module} NAME)
    add_custom_command(OUTPUT ${module} DEPENDS ${source} ${shader_includes} COMMENT "Compiling ${name}" VERBATIM
                       COMMAND ${GLSLANG} --quiet -V --target-env vulkan1.2 -g0 ${ARGN} -I${PROJECT_SOURCE_DIR}/src
                               -I${PROJECT_SOURCE_DIR}/include -o ${module} ${source})
endfunction()

if(APPLE OR LOCKSTEP_VULKAN_AS_METAL)
    set(dialect METAL) # see common/exact.glsl
endif()
set(modules)
foreach(shader ${shaders})
    get_filename_component(name ${shader} NAME_WE)
    foreach(form ${forms_of_${name}} PLAIN)
        set(module ${spirv_folder}/${name}.${form}.spv)
        compile_shader(${shader} ${module} ${form} ${dialect})
        list(APPEND modules ${module})
    endforeach()
endforeach()
add_custom_command(OUTPUT ${spirv_folder}/modules.c DEPENDS ${modules} ${CMAKE_CURRENT_LIST_DIR}/embed_shaders.cmake VERBATIM
                   COMMAND ${CMAKE_COMMAND} "-DMODULES=${modules}" -DOUTPUT=${spirv_folder}/modules.c
                           -P ${CMAKE_CURRENT_LIST_DIR}/embed_shaders.cmake)

# A folder with only those headers, since the one that has them may have a C library that is not the target's.
set(LOCKSTEP_VULKAN_INCLUDE ${PROJECT_BINARY_DIR}/vulkan_headers)
file(MAKE_DIRECTORY ${LOCKSTEP_VULKAN_INCLUDE})
foreach(folder vulkan vk_video)
    file(CREATE_LINK ${VULKAN_HEADERS}/${folder} ${LOCKSTEP_VULKAN_INCLUDE}/${folder} SYMBOLIC)
endforeach()

sources_in(vulkan_sources src/backend/vulkan)
target_sources(lockstep_kernels PRIVATE ${vulkan_sources} ${spirv_folder}/modules.c)
# For C alone: ccache cannot make nvcc's form of this option relative, so no other checkout could use its objects.
target_include_directories(lockstep_kernels SYSTEM PRIVATE "$<$<COMPILE_LANGUAGE:C>:${LOCKSTEP_VULKAN_INCLUDE}>")
target_compile_definitions(lockstep_kernels PRIVATE LS_WITH_VULKAN)
if(glslang_version VERSION_GREATER_EQUAL 13)
    target_compile_definitions(lockstep_kernels PRIVATE LS_WITH_VULKAN_MATRICES)
endif()
target_link_libraries(lockstep_kernels PUBLIC ${CMAKE_DL_LIBS})
