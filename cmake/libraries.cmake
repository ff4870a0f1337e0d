# How a public library is built: static and shared, from one set of objects.

# Raise this when tests/interface/record.txt loses or changes a line of the C API.
set(LOCKSTEP_SOVERSION 0)

# Only what the public headers declare is visible. Calls to that stay direct too, and may be inlined.
function(hide_internals target)
    set_target_properties(${target} PROPERTIES C_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
    if(NOT APPLE)
        target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:C>:-fno-semantic-interposition>)
    endif()
endfunction()

# Adds the static TARGET and TARGET_shared. Users call them lockstep::NAME and lockstep::NAME_shared.
function(add_public_library target name)
    add_library(${target} STATIC ${ARGN})
    target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src)
    hide_internals(${target})

    # The archive brings the libraries that the objects need, and the code for each instruction set.
    add_library(${target}_shared SHARED $<TARGET_OBJECTS:${target}>)
    target_link_libraries(${target}_shared PRIVATE ${target})
    set_target_properties(${target}_shared PROPERTIES OUTPUT_NAME ${target} LINKER_LANGUAGE C VERSION ${PROJECT_VERSION}
                                                      SOVERSION ${LOCKSTEP_SOVERSION})
    if(NOT APPLE)
        set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
        target_link_options(${target}_shared PRIVATE "LINKER:--version-script=${exports}" LINKER:-Bsymbolic LINKER:--as-needed)
        set_target_properties(${target}_shared PROPERTIES LINK_DEPENDS ${exports})
    endif()

    foreach(kind "" _shared)
        target_include_directories(${target}${kind} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
        set_target_properties(${target}${kind} PROPERTIES EXPORT_NAME ${name}${kind})
        add_library(lockstep::${name}${kind} ALIAS ${target}${kind})
    endforeach()
endfunction()
