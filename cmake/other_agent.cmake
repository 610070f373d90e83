# The agent for the other of x86-64 and Arm, with its runtime. It is this project once more, built with the cross
# compiler. This appends to `agents` and `agent_files`.
option(TPURUN_OTHER_AGENT "Carry the other architecture's agent, if the cross compiler is there" ON)
if(NOT TPURUN_OTHER_AGENT OR TPURUN_SANITIZE)
  return()
endif()
set(other aarch64)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  set(other x86_64)
endif()
find_program(TPURUN_CROSS_COMPILER ${other}-linux-gnu-g++)
if(NOT TPURUN_CROSS_COMPILER OR NOT EXISTS /usr/lib/${other}-linux-gnu/libsodium.a)
  message(NOTICE "This tpurun will not run on ${other} hosts. For those, run `scripts/install-packages.sh cross` first.")
  return()
endif()

include(ExternalProject)
set(folder ${PROJECT_BINARY_DIR}/${other})
ExternalProject_Add(
  other-agent
  SOURCE_DIR ${PROJECT_SOURCE_DIR}
  BINARY_DIR ${folder}
  CMAKE_ARGS -DTPURUN_ONLY_AGENT=ON -DTPURUN_WERROR=${TPURUN_WERROR} -DTPURUN_FETCH_PY_SPY=${TPURUN_FETCH_PY_SPY}
             -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=${other} -DCMAKE_CXX_COMPILER=${TPURUN_CROSS_COMPILER}
  BUILD_COMMAND ${CMAKE_COMMAND} --build . --target tpurun-agent
  BUILD_ALWAYS ON
  BUILD_BYPRODUCTS ${folder}/tpurun-agent
  INSTALL_COMMAND "")
# One after the other, since each uses all processors.
add_dependencies(other-agent tpurun-agent)
list(APPEND agents ${other} ${folder}/tpurun-agent)
list(APPEND agent_files ${folder}/tpurun-agent)
