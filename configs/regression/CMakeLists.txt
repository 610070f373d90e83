# The same program, built against an installed libtpurun.
cmake_minimum_required(VERSION 3.16)
project(regression CXX)
find_package(tpurun REQUIRED)
add_executable(train train.cpp)
target_compile_features(train PRIVATE cxx_std_17)
target_link_libraries(train PRIVATE tpurun::tpurun)
