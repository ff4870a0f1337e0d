# The fuzz targets, for scripts/fuzz.sh. They need clang and flags of their own, so this is a project apart. Of the
# devices it builds only cpu:portable: the vector kernels parse nothing, and would take most of the time.
cmake_minimum_required(VERSION 3.18)
project(LockstepFuzz LANGUAGES C)

get_filename_component(root ../.. ABSOLUTE)
set(CMAKE_C_STANDARD 11)
set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
add_compile_options(${sanitizers} -ffp-contract=off -fno-omit-frame-pointer -gline-tables-only)
add_link_options(${sanitizers})
add_compile_definitions(_GNU_SOURCE)
include_directories(${root}/include ${root}/src ${root}/app ${root}/tests)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBRARIES REQUIRED IMPORTED_TARGET jansson libpcre2-8 libutf8proc libxxhash nettle)

function(sources_matching variable)
    list(TRANSFORM ARGN PREPEND ${root}/)
    file(GLOB_RECURSE files CONFIGURE_DEPENDS ${ARGN})
    set(${variable} ${files} PARENT_SCOPE)
endfunction()

# Only the coverage of these guides the search; and not their stack's depth, which differs from run to run.
sources_matching(parsers src/json/*.c src/io/*.c src/models/*.c src/tokenizer/*.c src/chat/*.c app/server/openai/*.c
                 app/server/anthropic/*.c app/server/chat.c app/server/json.c app/server/parameters.c app/server/parts.c
                 app/server/request.c app/server/tokens.c
                 src/sampling/grammar/*.c)
sources_matching(others src/base/*.c src/numerics/*.c src/quant/*.c src/plan/*.c src/backend/*.c src/kernels/*.c
                 src/sampling/*.c src/engine/*.c src/export/*.c app/server/buffer.c app/server/problem.c)
list(FILTER others EXCLUDE REGEX "/src/backend/(cpu/isas.c|cpu/simd/|cuda/|vulkan/)")
set_source_files_properties(${parsers} PROPERTIES COMPILE_OPTIONS
                            "-fsanitize=fuzzer-no-link;-fno-sanitize-coverage=stack-depth")
add_library(fuzzed STATIC ${parsers} ${others} harness.c portable_only.c)
target_link_libraries(fuzzed PUBLIC PkgConfig::LIBRARIES Threads::Threads m)

sources_matching(targets tests/fuzz/fuzz_*.c)
foreach(source ${targets})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE fuzzed -fsanitize=fuzzer)
endforeach()

add_executable(gguf_seed gguf_seed.c)
target_link_libraries(gguf_seed PRIVATE fuzzed)
