# Writes OUTPUT, a source file that holds the program AGENT and its hash.
file(SHA256 "${AGENT}" hash)
string(SUBSTRING "${hash}" 0 16 hash)
configure_file("${CMAKE_CURRENT_LIST_DIR}/agent_image.cpp.in" "${OUTPUT}" @ONLY)
file(TOUCH "${OUTPUT}")
