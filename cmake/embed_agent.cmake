# Writes OUTPUT, a source file that holds the program AGENT, as it is and compressed, and its hash.
# Hosts check a copy with b2sum, which is several times as fast as sha256sum.
execute_process(COMMAND b2sum "${AGENT}" OUTPUT_VARIABLE checksum COMMAND_ERROR_IS_FATAL ANY)
string(SUBSTRING "${checksum}" 0 128 checksum)
string(SUBSTRING "${checksum}" 0 16 hash)
execute_process(COMMAND zstd -qf -${LEVEL} "${AGENT}" COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND gzip -nkf "${AGENT}" COMMAND_ERROR_IS_FATAL ANY)
configure_file("${CMAKE_CURRENT_LIST_DIR}/agent_image.cpp.in" "${OUTPUT}" @ONLY)
file(TOUCH "${OUTPUT}")
