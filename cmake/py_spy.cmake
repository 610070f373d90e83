# py-spy reads the workers' stacks. The agent carries it, compressed, with the libraries that a host may lack.
# This sets `spy_pairs`, of a place on the hosts and a file here, and `spy_files`.
option(TPURUN_FETCH_PY_SPY "Get py-spy from conda-forge if it is missing and micromamba is here" ON)
set(prefix ${PROJECT_BINARY_DIR}/py-spy)
if(CMAKE_CROSSCOMPILING)
  string(REPLACE x86_64 64 platform --platform=linux-${CMAKE_SYSTEM_PROCESSOR})
else()
  find_program(TPURUN_PY_SPY py-spy)
endif()
find_program(MICROMAMBA micromamba)
if(NOT TPURUN_PY_SPY AND TPURUN_FETCH_PY_SPY AND MICROMAMBA)
  message(NOTICE "Installing py-spy from conda-forge in ${prefix}")
  execute_process(COMMAND ${MICROMAMBA} create -y -q -p ${prefix} ${platform} --override-channels -c conda-forge "py-spy>=0.4.1" TIMEOUT 600)
  find_program(TPURUN_PY_SPY py-spy HINTS ${prefix}/bin NO_DEFAULT_PATH)
endif()
if(NOT TPURUN_PY_SPY)
  message(WARNING "py-spy was not found, so stacks will need one on each host's PATH; see docs/installing.md")
  return()
endif()

execute_process(COMMAND ldd ${TPURUN_PY_SPY} OUTPUT_VARIABLE needed ERROR_QUIET)
string(REGEX MATCHALL "/[^ ]*/lib(unwind|lzma|gcc_s)[^ /]*" libraries "${needed}")
if(CMAKE_CROSSCOMPILING)
  file(GLOB libraries ${prefix}/lib/libunwind*.so.? ${prefix}/lib/liblzma.so.? ${prefix}/lib/libgcc_s.so.?)
endif()
foreach(path IN LISTS TPURUN_PY_SPY libraries)
  cmake_path(GET path FILENAME name)
  set(packed ${CMAKE_CURRENT_BINARY_DIR}/${name}.zst)
  add_custom_command(
    OUTPUT ${packed}
    COMMAND ${CMAKE_STRIP} -o ${name} ${path}
    COMMAND zstd -qf -19 --rm ${name}
    DEPENDS ${path}
    VERBATIM)
  list(APPEND spy_pairs spy/${name} ${packed})
  list(APPEND spy_files ${packed})
endforeach()
