# A project that uses an installed oneway.
cmake_minimum_required(VERSION 3.18)
project(user LANGUAGES C)
find_package(oneway 0.1 REQUIRED)

add_executable(on_shared ../../../examples/embed.c)
target_link_libraries(on_shared PRIVATE oneway::oneway)
add_executable(on_static ../../../examples/embed.c)
target_link_libraries(on_static PRIVATE oneway::static)
