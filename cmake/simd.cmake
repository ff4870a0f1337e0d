# Compiles src/backend/cpu/simd once for each instruction set, with that set's flags and the vector.h in its folder.
# Nothing else is built with these flags, so the program starts on any processor.
sources_in(simd_sources src/backend/cpu/simd)

function(add_instruction_set name folder)
    add_library(simd_${name} OBJECT ${simd_sources})
    target_include_directories(simd_${name} PRIVATE include src src/backend/cpu/${folder})
    target_compile_definitions(simd_${name} PRIVATE LS_ISA_NAME=${name})
    target_compile_options(simd_${name} PRIVATE ${ARGN})
    hide_internals(simd_${name})
    target_sources(lockstep_kernels PRIVATE $<TARGET_OBJECTS:simd_${name}>)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    if(LOCKSTEP_VNNI_AS_AVX512)
        add_compile_definitions(LS_VNNI_AS_AVX512)
    endif()
    add_instruction_set(avx2 x86/avx2 -mavx2 -mfma -mf16c)
    add_instruction_set(avxvnni x86/avx2 -mavx2 -mfma -mf16c -mavxvnni)
    add_instruction_set(avx512bw x86/avx512 -mavx512f -mavx512bw -mavx512vl -mavx512dq -mfma -mf16c)
    add_instruction_set(avx512 x86/avx512 -mavx512f -mavx512bw -mavx512vl -mavx512dq -mavx512vnni -mfma -mf16c)
elseif(APPLE) # whose every processor has dot products
    add_instruction_set(neon arm/neon)
    add_instruction_set(neondot arm/neon)
else()
    add_instruction_set(neon arm/neon)
    add_instruction_set(neondot arm/neon -march=armv8.2-a+dotprod)
    add_instruction_set(i8mm arm/neon -march=armv8.2-a+dotprod+i8mm)
endif()
