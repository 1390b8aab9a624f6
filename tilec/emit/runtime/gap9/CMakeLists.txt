# A GAP SDK project for the emitted folder; `make PLATFORM=pmsis` configures it.
# It has never met a GAP9 SDK, which is not public: expect to adapt it, and sdk.config, to your release and board.
cmake_minimum_required(VERSION 3.16)

get_filename_component(RUNTIME "${CMAKE_CURRENT_LIST_DIR}" DIRECTORY)
get_filename_component(FOLDER "${RUNTIME}" DIRECTORY)
separate_arguments(TC_SOURCES)
separate_arguments(TC_CFLAGS)
list(TRANSFORM TC_SOURCES PREPEND "${FOLDER}/")

include("$ENV{GAP_SDK_HOME}/utils/cmake/setup.cmake")

project(network C ASM)
add_executable(network ${TC_SOURCES} "${RUNTIME}/tc_pmsis.c" "${RUNTIME}/tc_pmsis_l3.c")
target_include_directories(network PRIVATE "${FOLDER}" "${RUNTIME}")
target_compile_options(network PRIVATE ${TC_CFLAGS})
target_link_libraries(network PRIVATE m)

setupos(network)
