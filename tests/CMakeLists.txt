find_package(doctest QUIET)
if(NOT doctest_FOUND)
  message(STATUS "doctest is not installed, so the tests are left out")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(unit-tests ${sources})
target_link_libraries(unit-tests PRIVATE commands agent peers doctest::doctest)
# Unoptimised tests compile in half the time, and what they test is optimised anyway.
target_compile_options(unit-tests PRIVATE -O0)
add_test(NAME unit COMMAND unit-tests)

file(GLOB sources CONFIGURE_DEPENDS simulation/*.cpp)
add_executable(simulation ${sources})
target_link_libraries(simulation PRIVATE detached fmt::fmt)
add_test(NAME simulation COMMAND simulation 5000)

file(GLOB sources CONFIGURE_DEPENDS savers/*.cpp)
add_executable(savers ${sources})
target_link_libraries(savers PRIVATE agent fmt::fmt)
add_test(NAME savers COMMAND savers 400)

# libFuzzer comes with clang; any other build only compiles the targets.
file(GLOB sources CONFIGURE_DEPENDS fuzz/*.cpp)
add_library(fuzz-targets OBJECT ${sources})
target_link_libraries(fuzz-targets PUBLIC spec agent transport)
if(TPURUN_SANITIZE MATCHES fuzzer)
  add_executable(fuzz)
  target_link_libraries(fuzz PRIVATE fuzz-targets)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
endif()

add_executable(scale-bench bench/scale.cpp)
target_link_libraries(scale-bench PRIVATE frameworks supervisor fmt::fmt)
add_executable(bare-login bench/bare_login.cpp)
target_link_libraries(bare-login PRIVATE base PkgConfig::libssh2 Threads::Threads)

# Users and the benchmark build these themselves; here they get the warnings and the linter.
add_executable(regression-example ${PROJECT_SOURCE_DIR}/configs/regression/train.cpp)
add_executable(all-reduce-bench bench/all_reduce.cpp)
target_compile_definitions(all-reduce-bench PRIVATE BARE)
target_link_libraries(regression-example PRIVATE libtpurun)
target_link_libraries(all-reduce-bench PRIVATE libtpurun)

# The system's Python first, since that is the one for which packages install pytest.
find_program(TEST_PYTHON python3 HINTS /usr/bin)
add_test(NAME e2e COMMAND ${TEST_PYTHON} -m pytest -q -n 7 --dist loadgroup WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(e2e PROPERTIES ENVIRONMENT "TPURUN_BINARY=$<TARGET_FILE:tpurun>" TIMEOUT 3000)
