# What is installed, and the packages that `cpack` makes of it.
set(generated ${PROJECT_BINARY_DIR}/share)
file(MAKE_DIRECTORY ${generated})
add_custom_command(
  TARGET tpurun POST_BUILD
  COMMAND $<TARGET_FILE:tpurun> man | gzip -n > tpurun.1.gz
  COMMAND $<TARGET_FILE:tpurun> completion bash > tpurun
  COMMAND $<TARGET_FILE:tpurun> completion zsh > _tpurun
  COMMAND $<TARGET_FILE:tpurun> completion fish > tpurun.fish
  WORKING_DIRECTORY ${generated})

install(TARGETS tpurun)
install(FILES README.md LICENSE TYPE DOC)
install(DIRECTORY docs configs TYPE DOC PATTERN out EXCLUDE PATTERN __pycache__ EXCLUDE)
install(FILES ${generated}/tpurun.1.gz DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES ${generated}/tpurun DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES ${generated}/tpurun.fish DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)
# Debian's zsh looks in the first under /usr, and every zsh in the second under other prefixes.
install(FILES ${generated}/_tpurun DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/vendor-completions)
install(FILES ${generated}/_tpurun DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)

# The tarball brings the libraries that a plain system lacks. OpenSSL stays the system's, for its updates.
set_target_properties(tpurun PROPERTIES INSTALL_RPATH $ORIGIN/../lib/tpurun)
install(
  CODE [[
    file(GET_RUNTIME_DEPENDENCIES EXECUTABLES $<TARGET_FILE:tpurun> RESOLVED_DEPENDENCIES_VAR libraries
         PRE_INCLUDE_REGEXES "^lib(ssh2|fmt|yaml-cpp)" PRE_EXCLUDE_REGEXES ".")
    file(INSTALL ${libraries} DESTINATION ${CMAKE_INSTALL_PREFIX}/lib/tpurun FOLLOW_SYMLINK_CHAIN)
    file(GLOB licences /usr/share/doc/libssh2-1-dev /usr/share/doc/libfmt-dev /usr/share/doc/libyaml-cpp-dev)
    foreach(folder IN LISTS licences)
      cmake_path(GET folder FILENAME name)
      file(INSTALL ${folder}/copyright DESTINATION ${CMAKE_INSTALL_PREFIX}/lib/tpurun RENAME ${name}.copyright OPTIONAL)
    endforeach()
  ]]
  COMPONENT bundled EXCLUDE_FROM_ALL)

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Launcher and supervisor for multi-host training jobs")
set(CPACK_PACKAGE_DESCRIPTION "It starts a job on many hosts over SSH, supervises it, and says truly how it ended.")
set(CPACK_PACKAGE_CONTACT "The tpurun project")
set(CPACK_PACKAGE_FILE_NAME tpurun-${PROJECT_VERSION}-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS openssh-client)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libcurl4, ca-certificates")
set(CPACK_PROJECT_CONFIG_FILE ${PROJECT_SOURCE_DIR}/cmake/per_package.cmake)
include(CPack)
