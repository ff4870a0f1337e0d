# The library that loads and runs models, the downloader, the server, and the program.
# With LOCKSTEP_RUNNER=AUTO, each is left out if a library that it needs is missing.
if(LOCKSTEP_RUNNER STREQUAL "AUTO")
    set(need)
else()
    set(need REQUIRED)
endif()

find_package(PkgConfig ${need})
if(PKG_CONFIG_FOUND)
    pkg_check_modules(JANSSON ${need} IMPORTED_TARGET jansson>=2.14)
    pkg_check_modules(PCRE2 ${need} IMPORTED_TARGET libpcre2-8)
    pkg_check_modules(UTF8PROC ${need} IMPORTED_TARGET libutf8proc)
    pkg_check_modules(XXHASH ${need} libxxhash>=0.8)
endif()
if(NOT (JANSSON_FOUND AND PCRE2_FOUND AND UTF8PROC_FOUND AND XXHASH_FOUND))
    message("Building only the kernels: the runner needs pkg-config, jansson 2.14, PCRE2, utf8proc and xxHash.")
    return()
endif()

sources_in(runner_sources src/json src/io src/models src/tokenizer src/chat src/sampling src/engine src/export)
add_public_library(lockstep lockstep ${runner_sources})
target_link_libraries(lockstep PUBLIC lockstep_kernels)
target_include_directories(lockstep SYSTEM PRIVATE ${XXHASH_INCLUDE_DIRS}) # only its header is used
# Once installed, these are plain linker flags, so that a user of the shared library need not have their -dev packages.
set(runner_link_flags ${JANSSON_STATIC_LDFLAGS} ${PCRE2_STATIC_LDFLAGS} ${UTF8PROC_STATIC_LDFLAGS})
foreach(folder ${CMAKE_C_IMPLICIT_LINK_DIRECTORIES})
    list(REMOVE_ITEM runner_link_flags -L${folder})
endforeach()
target_link_libraries(lockstep PRIVATE "$<BUILD_INTERFACE:PkgConfig::JANSSON;PkgConfig::PCRE2;PkgConfig::UTF8PROC>"
                                       "$<INSTALL_INTERFACE:${runner_link_flags}>")
# The runner calls the kernels' hidden functions, so its shared library has a copy of them and stands alone.
target_sources(lockstep_shared PRIVATE $<TARGET_OBJECTS:lockstep_kernels>)

find_package(CURL ${need})
pkg_check_modules(NETTLE ${need} IMPORTED_TARGET nettle)
if(NOT (CURL_FOUND AND NETTLE_FOUND))
    message("Building without downloads and the program, which need libcurl and Nettle.")
    return()
endif()

# These see only the public headers, but the server also shares the library's JSON parser.
sources_in(hub_sources app/hub)
add_library(lockstep_hub STATIC ${hub_sources})
target_include_directories(lockstep_hub PUBLIC app)
target_link_libraries(lockstep_hub PUBLIC lockstep PRIVATE CURL::libcurl PkgConfig::NETTLE PkgConfig::JANSSON)

pkg_check_modules(MICROHTTPD ${need} IMPORTED_TARGET libmicrohttpd>=0.9.71)
if(NOT MICROHTTPD_FOUND)
    message("Building without the program, which needs libmicrohttpd.")
    return()
endif()

set(page ${PROJECT_SOURCE_DIR}/app/server/web/page)
file(GLOB page_files CONFIGURE_DEPENDS ${page}/*.html ${page}/*.css ${page}/*.js ${page}/*.svg)
add_custom_command(OUTPUT page_files.c DEPENDS ${page_files} ${CMAKE_CURRENT_LIST_DIR}/embed_page.cmake VERBATIM
                   COMMAND ${CMAKE_COMMAND} "-DFILES=${page_files}" -DOUTPUT=page_files.c
                           -P ${CMAKE_CURRENT_LIST_DIR}/embed_page.cmake)

sources_in(server_sources app/server)
add_library(lockstep_server STATIC ${server_sources} page_files.c)
target_include_directories(lockstep_server PUBLIC app PRIVATE src)
target_link_libraries(lockstep_server PUBLIC lockstep PRIVATE PkgConfig::MICROHTTPD PkgConfig::JANSSON PkgConfig::NETTLE)

sources_in(cli_sources app/cli)
add_library(cli_objects OBJECT ${cli_sources})
find_package(Iconv REQUIRED)
target_link_libraries(cli_objects PUBLIC lockstep_hub lockstep_server PkgConfig::JANSSON Iconv::Iconv)
add_executable(lockstep_cli)
target_link_libraries(lockstep_cli PRIVATE cli_objects)
set_target_properties(lockstep_cli PROPERTIES OUTPUT_NAME lockstep)

if(LOCKSTEP_LIBEDIT)
    pkg_check_modules(LIBEDIT IMPORTED_TARGET libedit)
endif()
if(LOCKSTEP_LIBEDIT AND LIBEDIT_FOUND)
    set_source_files_properties(app/cli/editor.c PROPERTIES COMPILE_DEFINITIONS CLI_HAS_LIBEDIT)
    target_link_libraries(cli_objects PUBLIC PkgConfig::LIBEDIT)
else()
    message("Building without libedit: 'lockstep chat' will have no line editing or history.")
endif()
