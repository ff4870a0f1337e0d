cmake_minimum_required(VERSION 3.18)
project(Lockstep VERSION 0.1.0 LANGUAGES C)

option(LOCKSTEP_CUDA "Build the CUDA back end if nvcc is found" ON)
option(LOCKSTEP_TESTS "Build the tests and benchmarks" OFF)
option(LOCKSTEP_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(LOCKSTEP_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# The numerics contract needs the first two: the compiler may neither fuse nor reorder arithmetic.
set(c_flags -fno-fast-math -ffp-contract=off -fno-math-errno -Wall -Wextra -Wpedantic -Wshadow -Wvla
            -Wstrict-prototypes -Wmissing-prototypes -Wformat=2)
if(LOCKSTEP_WERROR)
    list(APPEND c_flags -Werror)
endif()
if(LOCKSTEP_SANITIZE)
    list(APPEND c_flags -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer -g -O1 -UNDEBUG)
    add_link_options(-fsanitize=address,undefined)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C>:${c_flags}>")
add_compile_definitions(_GNU_SOURCE _DARWIN_C_SOURCE)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
find_package(CURL REQUIRED)

# Every source file in the given folders, so that adding a format or an architecture needs no edit here.
function(sources_in variable)
    set(found)
    foreach(folder ${ARGN})
        file(GLOB files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.c ${PROJECT_SOURCE_DIR}/${folder}/*.cu)
        list(APPEND found ${files})
    endforeach()
    set(${variable} ${found} PARENT_SCOPE)
endfunction()

# The kernels need only libc and threads.
sources_in(kernel_sources src/base src/format src/backend src/backend/cpu src/backend/cpu/portable src/kernels)
add_library(lockstep_kernels STATIC ${kernel_sources})
target_include_directories(lockstep_kernels PUBLIC include PRIVATE src)
target_link_libraries(lockstep_kernels PUBLIC Threads::Threads m)
include(cmake/simd.cmake)
include(cmake/cuda.cmake)

sources_in(runner_sources src/load src/model src/text src/engine)
add_library(lockstep STATIC ${runner_sources})
target_include_directories(lockstep PRIVATE src)
target_link_libraries(lockstep PUBLIC lockstep_kernels PRIVATE PkgConfig::JANSSON PkgConfig::PCRE2)

# The program sees the public headers and nothing else.
sources_in(cli_sources app/cli app/hub)
add_library(cli_objects OBJECT ${cli_sources})
target_include_directories(cli_objects PRIVATE app)
target_link_libraries(cli_objects PUBLIC lockstep CURL::libcurl PkgConfig::JANSSON)
add_executable(lockstep_cli)
target_link_libraries(lockstep_cli PRIVATE cli_objects)
set_target_properties(lockstep_cli PROPERTIES OUTPUT_NAME lockstep)

add_subdirectory(examples)

if(LOCKSTEP_TESTS)
    enable_testing()
    add_subdirectory(tests)
    add_subdirectory(bench)
endif()
