tpurun_library(rendezvous rendezvous base)
tpurun_library(collectives collectives)
tpurun_library(peers transport collectives rendezvous)
set_target_properties(base rendezvous collectives peers PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_options(collectives PRIVATE -O3 -fwrapv -fno-trapping-math -ffp-contract=off -fvisibility=hidden)
target_compile_options(peers PRIVATE -fvisibility=hidden)

# It is copied to hosts whose libstdc++ may be older, so it brings its own.
file(GLOB sources CONFIGURE_DEPENDS library/*.cpp)
add_library(libtpurun SHARED ${sources})
target_link_libraries(libtpurun PRIVATE peers)
target_include_directories(libtpurun INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                                               $<INSTALL_INTERFACE:include>)
target_link_options(libtpurun PRIVATE -s -static-libstdc++ -static-libgcc $<$<NOT:${sanitized}>:LINKER:--no-undefined>
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(libtpurun PROPERTIES OUTPUT_NAME tpurun EXPORT_NAME tpurun SOVERSION 1
                                           LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# Open MPI and the hook load these into programs of any age, so they need nothing but libc.
add_library(libtpurun-pmi MODULE pmi/client.cpp)
add_library(libtpurun-sigterm MODULE sigterm/witness.cpp)
foreach(name IN ITEMS tpurun-pmi tpurun-sigterm)
  target_compile_options(lib${name} PRIVATE -fno-exceptions -fno-sanitize=all -U_GLIBCXX_ASSERTIONS)
  target_link_options(lib${name} PRIVATE -s -fno-sanitize=all LINKER:--no-undefined LINKER:--as-needed)
  set_target_properties(lib${name} PROPERTIES OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endforeach()
add_library(libtpurun-path MODULE path/python_path.cpp)
target_compile_options(libtpurun-path PRIVATE -fno-exceptions -fno-sanitize=all -fno-stack-protector -U_FORTIFY_SOURCE)
target_link_options(libtpurun-path PRIVATE -s -nostdlib -fno-sanitize=all)
set_target_properties(libtpurun-path PROPERTIES OUTPUT_NAME tpurun-path LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

set(TPURUN_PC_PREFIX ../..)
configure_file(tpurun.pc.in on-hosts/tpurun.pc @ONLY)
cmake_path(RELATIVE_PATH CMAKE_INSTALL_PREFIX BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
           OUTPUT_VARIABLE TPURUN_PC_PREFIX)
configure_file(tpurun.pc.in tpurun.pc @ONLY)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(tpurun-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS libtpurun EXPORT tpurun-config)
install(EXPORT tpurun-config NAMESPACE tpurun:: DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/tpurun)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tpurun-config-version.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/tpurun)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tpurun.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(DIRECTORY include/ DESTINATION include)
install(DIRECTORY python/tpurun DESTINATION ${CMAKE_INSTALL_DATADIR}/tpurun/python PATTERN __pycache__ EXCLUDE)
install(FILES python/_tpurun_wire.py DESTINATION ${CMAKE_INSTALL_DATADIR}/tpurun/python)
if(SKBUILD)
  install(FILES python/_tpurun_wire.py DESTINATION ${SKBUILD_PLATLIB_DIR})
endif()

# What the agent unpacks on each host, as pairs of a place there and a file here.
file(GLOB_RECURSE paths CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} python/*.py python/*.typed include/*)
set(TPURUN_WORKER_LIBRARY $<TARGET_FILE:libtpurun> CACHE STRING "Python cannot load a sanitized libtpurun")
set(pairs lib/libtpurun.so.1 ${TPURUN_WORKER_LIBRARY} lib/libtpurun-pmi.so $<TARGET_FILE:libtpurun-pmi>
          lib/libtpurun-sigterm.so $<TARGET_FILE:libtpurun-sigterm> lib/libtpurun-path.so $<TARGET_FILE:libtpurun-path>
          lib/pkgconfig/tpurun.pc ${CMAKE_CURRENT_BINARY_DIR}/on-hosts/tpurun.pc)
include(${PROJECT_SOURCE_DIR}/cmake/py_spy.cmake)
list(APPEND pairs ${spy_pairs})
foreach(path IN LISTS paths)
  list(APPEND pairs ${path} ${CMAKE_CURRENT_SOURCE_DIR}/${path})
endforeach()
add_custom_command(
  OUTPUT worker_files.cpp
  COMMAND ${CMAKE_COMMAND} "-DPAIRS=${pairs}" -DOUTPUT=worker_files.cpp -P ${PROJECT_SOURCE_DIR}/cmake/embed_files.cmake
  DEPENDS libtpurun libtpurun-pmi libtpurun-sigterm libtpurun-path ${paths} ${spy_files}
          ${CMAKE_CURRENT_BINARY_DIR}/on-hosts/tpurun.pc ${PROJECT_SOURCE_DIR}/cmake/embed_files.cmake
  VERBATIM)
tpurun_library(runtime . rendezvous)
target_sources(runtime PRIVATE worker_files.cpp)
