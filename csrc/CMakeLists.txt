if(NOT MSVC)
    add_compile_options(-Wall -Wextra)
endif()
if(OLLAMA_NATIVE_SANITIZE)
    # Our code alone: ggml sizes its graphs by arithmetic on null pointers.
    add_compile_options(-fsanitize=undefined -fno-sanitize-recover=undefined)
endif()
set(upstream "${PROJECT_SOURCE_DIR}/vendor/ggml/llama.cpp")

# The kernels become part of ggml's CPU back end. Each instruction set has a file with flags of its own, and
# kernels.cpp picks one at run time.
add_library(kernels OBJECT
    kernels/kernels.cpp
    kernels/ggml_attention.cpp
    kernels/ggml_buffer.cpp
    kernels/ggml_encoder.cpp
    kernels/ggml_experts.cpp
    kernels/ggml_floats.cpp
    kernels/ggml_functions.cpp
    kernels/ggml_fusion.cpp
    kernels/ggml_products.cpp
    kernels/ggml_rotation.cpp
    kernels/ggml_weights.cpp)
target_include_directories(kernels SYSTEM PRIVATE
    "${upstream}/ggml/include" "${upstream}/ggml/src" "${upstream}/ggml/src/ggml-cpu")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$" AND NOT MSVC)
    target_sources(kernels PRIVATE kernels/avx2.cpp kernels/avx512bw.cpp kernels/avx512.cpp)
    target_compile_definitions(kernels PRIVATE OLLAMA_NATIVE_X86)
    # Every multiply-add is written out, so that results do not depend on what the compiler chooses to fuse.
    set(avx2 -mavx2 -mfma -mf16c -ffp-contract=off)
    set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
    set_source_files_properties(kernels/avx2.cpp PROPERTIES COMPILE_OPTIONS "${avx2}")
    set_source_files_properties(kernels/avx512bw.cpp PROPERTIES COMPILE_OPTIONS "${avx512}")
    set_source_files_properties(kernels/avx512.cpp PROPERTIES COMPILE_OPTIONS "${avx512};-mavx512vnni")
    include(CheckCXXCompilerFlag)
    check_cxx_compiler_flag(-mavxvnni HAS_AVX_VNNI)
    if(HAS_AVX_VNNI)
        target_sources(kernels PRIVATE kernels/avxvnni.cpp)
        target_compile_definitions(kernels PRIVATE OLLAMA_NATIVE_AVX_VNNI)
        set_source_files_properties(kernels/avxvnni.cpp PROPERTIES COMPILE_OPTIONS "${avx2};-mavxvnni")
    endif()
endif()
target_compile_definitions(kernels PRIVATE GGML_SHARED)
foreach(variant IN LISTS cpu_backends)
    target_sources(${variant} PRIVATE $<TARGET_OBJECTS:kernels>)
endforeach()

pybind11_add_module(_core NO_EXTRAS
    bindings/module.cpp
    bindings/backends.cpp
    bindings/cells.cpp
    bindings/chat.cpp
    bindings/context.cpp
    bindings/context_api.cpp
    bindings/gil.cpp
    bindings/guard.cpp
    bindings/kernels.cpp
    bindings/media.cpp
    bindings/model.cpp
    bindings/quantize.cpp
    bindings/sampler.cpp
    bindings/threads.cpp
    bindings/tokenizer.cpp)
target_include_directories(_core PRIVATE .)
target_include_directories(_core SYSTEM PRIVATE "${upstream}/src" "${upstream}/ggml/src" "${upstream}/ggml/src/ggml-cpu")
target_link_libraries(_core PRIVATE llama llama-common mtmd)

export_only(_core PyInit__core)
set_target_properties(_core PROPERTIES INSTALL_RPATH "${own_folder}")
install(TARGETS _core LIBRARY DESTINATION "${package_dir}" COMPONENT python)
if(SKBUILD)
    file(GLOB licence "${pybind11_DIR}/../../../../pybind11-*.dist-info/licenses/LICENSE")
    install(FILES ${licence} DESTINATION "${SKBUILD_METADATA_DIR}/licenses/pybind11" COMPONENT python)
endif()
