cmake_minimum_required(VERSION 3.25...4.1)
project(ollama_native LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m pybind11 --cmakedir
                OUTPUT_VARIABLE pybind11_DIR OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(pybind11 CONFIG REQUIRED)

option(OLLAMA_NATIVE_SANITIZE "Build with the address and undefined-behaviour sanitizers" OFF)
if(OLLAMA_NATIVE_SANITIZE)
    add_compile_options(-fsanitize=address -fno-omit-frame-pointer)
    add_link_options(-fsanitize=address,undefined)
endif()
if(NOT MSVC)
    # The binding turns upstream's failed assertions into exceptions, which unwind through its C code.
    add_compile_options($<$<COMPILE_LANGUAGE:C>:-fexceptions>)
endif()

if(SKBUILD)
    set(package_dir ollama_native)
else()
    # A preset's build takes the place of the one that pip installed in the same environment.
    set(package_dir "${Python_SITEARCH}/ollama_native")
endif()

include(cmake/exports.cmake)
include(cmake/find_gpu.cmake)
add_subdirectory(vendor/ggml)
add_subdirectory(csrc)
