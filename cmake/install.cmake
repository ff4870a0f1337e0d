# The headers, the libraries with a pkg-config file each, and the program.
include(GNUInstallDirs)
install(DIRECTORY include/lockstep TYPE INCLUDE)

function(install_library target name requires libraries)
    set(file ${PROJECT_BINARY_DIR}/${name}.pc)
    file(RELATIVE_PATH headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
    file(WRITE ${file} "Name: ${name}\nDescription: Transformer inference with the same bits on every device\n"
                       "Version: ${PROJECT_VERSION}\nRequires: ${requires}\nCflags: -I\${pcfiledir}/${headers}\n"
                       "Libs: -L\${pcfiledir}/.. -l${target} ${libraries}\n")
    install(TARGETS ${target})
    install(FILES ${file} DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

if(LOCKSTEP_HAS_CUDA)
    get_filename_component(cuda_folder ${CUDART} DIRECTORY)
    set(cuda_libraries "-L${cuda_folder} -lcudart_static -lstdc++ -lrt -ldl")
endif()
install_library(lockstep_kernels lockstep-kernels "" "${cuda_libraries} -lpthread -lm")

if(TARGET lockstep)
    install_library(lockstep lockstep "lockstep-kernels jansson libpcre2-8 libutf8proc" "")
endif()
if(TARGET lockstep_cli)
    install(TARGETS lockstep_cli)
endif()
