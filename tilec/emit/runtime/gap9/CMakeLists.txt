# A GAP SDK project for the sources that make lists; `make PLATFORM=pmsis` configures it.
# It has never met a GAP9 SDK, which is not public: expect to adapt it, and sdk.config, to your release and board.
cmake_minimum_required(VERSION 3.16)

# make's paths count from TC_FOLDER.
foreach(paths TC_SOURCES TC_INCLUDES TC_IMAGES)
  separate_arguments(${paths})
  list(TRANSFORM ${paths} PREPEND "${TC_FOLDER}/" REGEX "^[^/]")
endforeach()
separate_arguments(TC_CFLAGS)
separate_arguments(TC_LDFLAGS)

include("$ENV{GAP_SDK_HOME}/utils/cmake/setup.cmake")

project(network C ASM)
add_executable(network ${TC_SOURCES})
target_include_directories(network PRIVATE ${TC_INCLUDES})
target_link_libraries(network PRIVATE ${TC_LDFLAGS} m gcc)
# On the files, since the SDK's -Os comes after a target's options.
set_source_files_properties(${TC_SOURCES} PROPERTIES COMPILE_OPTIONS "${TC_CFLAGS}")
if(TC_IMAGES)
  readfs_add_files(FILES ${TC_IMAGES} FLASH ${READFS_FLASH})
endif()

setupos(network)
