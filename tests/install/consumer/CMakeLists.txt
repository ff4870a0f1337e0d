# A user's project. It takes Lockstep from the folder CHECKOUT if that is given, and otherwise finds it installed.
cmake_minimum_required(VERSION 3.18)
project(Consumer LANGUAGES C)

if(CHECKOUT)
    add_subdirectory(${CHECKOUT} lockstep EXCLUDE_FROM_ALL)
else()
    find_package(Lockstep ${WANTED} REQUIRED)
endif()

foreach(kind "" _shared)
    add_executable(generate${kind} generate.c)
    target_link_libraries(generate${kind} PRIVATE lockstep::lockstep${kind})
    add_executable(norm_and_softmax${kind} norm_and_softmax.c)
    target_link_libraries(norm_and_softmax${kind} PRIVATE lockstep::kernels${kind})
endforeach()
