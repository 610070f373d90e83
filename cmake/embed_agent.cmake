# Writes OUTPUT, a source file that holds the program AGENT, as it is and compressed, and its hash.
file(SHA256 "${AGENT}" sha256)
string(SUBSTRING "${sha256}" 0 16 hash)
execute_process(COMMAND zstd -qf -${LEVEL} "${AGENT}" COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND gzip -nkf "${AGENT}" COMMAND_ERROR_IS_FATAL ANY)
configure_file("${CMAKE_CURRENT_LIST_DIR}/agent_image.cpp.in" "${OUTPUT}" @ONLY)
file(TOUCH "${OUTPUT}")
