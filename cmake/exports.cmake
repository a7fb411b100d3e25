# Keeps another copy of ggml in the process from being mixed with ours.

if(APPLE)
    set(own_folder "@loader_path")
else()
    set(own_folder "$ORIGIN")
endif()

# export_only(<target> <name or pattern>...)
# macOS and Windows look a symbol up in the library that it was linked against, so only ELF needs this.
function(export_only target)
    if(UNIX AND NOT APPLE)
        list(JOIN ARGN "; " names)
        set(script "${PROJECT_BINARY_DIR}/exports/${target}.map")
        file(CONFIGURE OUTPUT "${script}" CONTENT "{ global: ${names}; local: *; };\n")
        target_link_options(${target} PRIVATE "LINKER:--version-script=${script}")
    endif()
endfunction()
