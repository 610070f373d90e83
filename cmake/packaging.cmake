# What is installed, and the Debian package that `cpack` makes of it.
set(generated ${PROJECT_BINARY_DIR}/share)
# `tpurun example` looks there, also before it is installed.
file(MAKE_DIRECTORY ${generated}/doc/tpurun)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/configs ${generated}/doc/tpurun/configs SYMBOLIC)
add_custom_command(
  TARGET tpurun POST_BUILD
  COMMAND $<TARGET_FILE:tpurun> man | gzip -n > tpurun.1.gz
  COMMAND $<TARGET_FILE:tpurun> completion bash > tpurun
  COMMAND $<TARGET_FILE:tpurun> completion zsh > _tpurun
  COMMAND $<TARGET_FILE:tpurun> completion fish > tpurun.fish
  WORKING_DIRECTORY ${generated})

install(TARGETS tpurun)
install(FILES README.md CHANGELOG.md LICENSE TYPE DOC)
install(DIRECTORY docs configs TYPE DOC USE_SOURCE_PERMISSIONS PATTERN out EXCLUDE PATTERN __pycache__ EXCLUDE)
install(FILES ${generated}/tpurun.1.gz DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES ${generated}/tpurun DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES ${generated}/tpurun.fish DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)
# Debian's zsh looks in the first under /usr, and every zsh in the second under other prefixes.
install(FILES ${generated}/_tpurun DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/vendor-completions)
install(FILES ${generated}/_tpurun DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)

# The wheel and the tarball have their libraries there.
set(TPURUN_BUILD_RPATH "" CACHE PATH "Where tpurun finds its libraries until it is installed")
set_target_properties(tpurun PROPERTIES INSTALL_RPATH $ORIGIN/../lib/tpurun BUILD_RPATH "${TPURUN_BUILD_RPATH}")

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Launcher and supervisor for multi-host training jobs")
set(CPACK_PACKAGE_DESCRIPTION "It starts a job on many hosts over SSH, supervises it, and says truly how it ended.")
set(CPACK_PACKAGE_CONTACT "The tpurun project")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS openssh-client)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libcurl4, ca-certificates")
include(CPack)
