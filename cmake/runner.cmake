# The library that loads and runs models, and the program.
find_package(PkgConfig REQUIRED)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
find_package(CURL REQUIRED)

sources_in(runner_sources src/load src/model src/jinja src/text src/chat src/engine src/save)
add_library(lockstep STATIC ${runner_sources})
target_include_directories(lockstep PRIVATE src)
target_link_libraries(lockstep PUBLIC lockstep_kernels PRIVATE PkgConfig::JANSSON PkgConfig::PCRE2 PkgConfig::UTF8PROC)

# The program sees the public headers and nothing else.
sources_in(cli_sources app/cli app/hub)
add_library(cli_objects OBJECT ${cli_sources})
target_include_directories(cli_objects PRIVATE app)
target_link_libraries(cli_objects PUBLIC lockstep CURL::libcurl PkgConfig::JANSSON)
add_executable(lockstep_cli)
target_link_libraries(lockstep_cli PRIVATE cli_objects)
set_target_properties(lockstep_cli PROPERTIES OUTPUT_NAME lockstep)
