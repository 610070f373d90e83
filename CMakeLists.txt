cmake_minimum_required(VERSION 3.22)
project(tpurun VERSION 0.2.0 LANGUAGES CXX)

option(TPURUN_WERROR "Treat warnings as errors" OFF)
set(TPURUN_SANITIZE "" CACHE STRING "What to give to -fsanitize, for make sanitize and make fuzz")
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
find_program(CMAKE_CXX_COMPILER_LAUNCHER ccache)
if(NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER "")
endif()

# Designated initialisers leave fields at their defaults on purpose. g++ 12 warns falsely inside
# std::string and std::optional (its bugs 105329 and 80635).
add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wno-missing-field-initializers
                    $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict> $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>
                    $<$<BOOL:${TPURUN_WERROR}>:-Werror> -ffunction-sections -fdata-sections)
add_link_options(LINKER:--gc-sections)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  add_compile_options(-fsigned-char -Wno-psabi)  # As on x86-64, whose agents share a job with these.
endif()
set(sanitized 0)
if(TPURUN_SANITIZE)
  set(sanitized 1)
  add_compile_options(-fsanitize=${TPURUN_SANITIZE} -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${TPURUN_SANITIZE})
endif()
include_directories(${PROJECT_SOURCE_DIR})

include(GNUInstallDirs)
find_package(Threads REQUIRED)
# cmake/other_agent.cmake sets this. The headers are the same for every architecture.
if(TPURUN_ONLY_AGENT)
  add_library(Boost::headers INTERFACE IMPORTED)
  add_library(nlohmann_json::nlohmann_json INTERFACE IMPORTED)
else()
  find_package(Boost 1.81 CONFIG REQUIRED)
  find_package(CLI11 REQUIRED)
  find_package(CURL 7.87 REQUIRED)
  find_package(fmt REQUIRED)
  find_package(nlohmann_json REQUIRED)
  find_package(OpenSSL REQUIRED COMPONENTS Crypto)
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(libssh2 REQUIRED IMPORTED_TARGET libssh2)
  pkg_check_modules(yaml-cpp REQUIRED IMPORTED_TARGET yaml-cpp)
endif()

# Static, for the agent.
foreach(name IN ITEMS lz4 zstd xxhash sodium)
  string(TOUPPER ${name}_LIBRARY variable)
  find_library(${variable} lib${name}.a PATHS /usr/lib/${CMAKE_SYSTEM_PROCESSOR}-linux-gnu REQUIRED)
endforeach()

# Debian has no static fmt, and its header-only form is slow to compile. So what goes into the agent takes only
# the declarations, and the agent compiles the definitions once, without C++'s bulky locales.
add_library(fmt_headers INTERFACE)
if(NOT TPURUN_ONLY_AGENT)
  target_include_directories(fmt_headers SYSTEM INTERFACE $<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>)
endif()
file(CONFIGURE OUTPUT fmt_definitions.cpp CONTENT
     "#define FMT_HEADER_ONLY\n#define FMT_STATIC_THOUSANDS_SEPARATOR ','\n#include <fmt/format.h>\n")
set_source_files_properties(${PROJECT_BINARY_DIR}/fmt_definitions.cpp PROPERTIES COMPILE_OPTIONS -fkeep-inline-functions)

# A library from the sources of a folder, or of a list of them.
function(tpurun_library name folder)
  list(TRANSFORM folder APPEND /*.cpp)
  file(GLOB sources CONFIGURE_DEPENDS ${folder})
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

tpurun_library(base base Threads::Threads)
tpurun_library(frameworks resolver/frameworks base fmt_headers nlohmann_json::nlohmann_json)
tpurun_library(protocol launcher/protocol base Boost::headers ${LZ4_LIBRARY})
add_subdirectory(runtime)
tpurun_library(diagnosis launcher/diagnosis base fmt_headers)
tpurun_library(supervisor "launcher/supervisor;launcher/supervisor/policies;launcher/supervisor/checkpoints" diagnosis protocol)
tpurun_library(run "launcher/run;launcher/run/handover" supervisor)
tpurun_library(record launcher/record base fmt_headers nlohmann_json::nlohmann_json)
tpurun_library(peer launcher/peer protocol ${SODIUM_LIBRARY})
tpurun_library(sync launcher/sync peer record ${ZSTD_LIBRARY} ${XXHASH_LIBRARY})
tpurun_library(checkpoint launcher/checkpoint sync Threads::Threads)
tpurun_library(bucket launcher/bucket checkpoint supervisor)
tpurun_library(detached launcher/detached bucket run frameworks)
tpurun_library(agent "launcher/agent;launcher/agent/*" runtime detached resolv Threads::Threads)

# Every host is sent the agent, and little of it is hot.
foreach(part IN ITEMS run agent peer detached record diagnosis supervisor checkpoint bucket)
  target_compile_options(${part} PRIVATE $<$<CONFIG:Release>:-Os>)
endforeach()

# Static, so that it runs on any Linux of this architecture. The sanitizers need a dynamic one.
add_executable(tpurun-agent launcher/agent/main.cpp ${PROJECT_BINARY_DIR}/fmt_definitions.cpp)
target_link_libraries(tpurun-agent PRIVATE agent)
if(TPURUN_SANITIZE)
  target_link_libraries(tpurun-agent PRIVATE fmt::fmt)
else()
  # Before glibc 2.34, libstdc++ only refers weakly to the threads' functions, and the linker would drop them.
  target_link_options(tpurun-agent PRIVATE -static -s LINKER:--whole-archive,-lpthread,--no-whole-archive)
endif()

if(TPURUN_ONLY_AGENT)
  return()
endif()

tpurun_library(hosts resolver/hosts base fmt::fmt)
tpurun_library(tpu resolver/tpu hosts Boost::headers nlohmann_json::nlohmann_json OpenSSL::Crypto Threads::Threads
               ${CMAKE_DL_LIBS})
# Only its headers: libcurl is loaded when a job names a TPU.
target_include_directories(tpu SYSTEM PRIVATE ${CURL_INCLUDE_DIRS})
tpurun_library(spec "resolver/spec;resolver/kubernetes" frameworks tpu PkgConfig::yaml-cpp)
tpurun_library(transport launcher/transport protocol fmt::fmt PkgConfig::libssh2 OpenSSL::Crypto Threads::Threads)
tpurun_library(session "launcher/session/*;launcher/provider;launcher/provider/kubernetes" detached transport spec)
tpurun_library(console cli/console session)
tpurun_library(commands "cli;cli/via" console spec CLI11::CLI11)
file(READ docs/troubleshooting.md page)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS docs/troubleshooting.md)
file(CONFIGURE OUTPUT troubleshooting.cpp @ONLY CONTENT
     "#include \"cli/commands.h\"\nstd::string_view tpurun::troubleshooting_page() { return R\"page(@page@)page\"; }\n")
target_sources(commands PRIVATE ${PROJECT_BINARY_DIR}/troubleshooting.cpp)
target_compile_definitions(commands PRIVATE TPURUN_VERSION="${PROJECT_VERSION}")

set(agents ${CMAKE_SYSTEM_PROCESSOR} $<TARGET_FILE:tpurun-agent>)
set(agent_files tpurun-agent)
include(cmake/other_agent.cmake)
add_custom_command(
  OUTPUT agent_image.cpp
  COMMAND ${CMAKE_COMMAND} "-DAGENTS=${agents}" -DOUTPUT=agent_image.cpp -DLEVEL=$<IF:${sanitized},3,19>
          -P ${PROJECT_SOURCE_DIR}/cmake/embed_agents.cmake
  DEPENDS ${agent_files} cmake/embed_agents.cmake
  VERBATIM)
add_executable(tpurun cli/main.cpp agent_image.cpp)
target_link_libraries(tpurun PRIVATE commands)
set_target_properties(tpurun PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(cmake/rclone.cmake)
include(cmake/packaging.cmake)

option(BUILD_TESTING "Build the tests" ON)
if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()
