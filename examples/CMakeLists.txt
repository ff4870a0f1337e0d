add_executable(generate generate.c)
target_link_libraries(generate PRIVATE lockstep)

add_custom_target(examples DEPENDS generate)
