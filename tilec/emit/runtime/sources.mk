# The runtime's sources on each platform. CMake reads these lines too, so they hold nothing but names and patterns.
TC_SOURCES_host := tc_emulated_*.c tc_host.c
TC_SOURCES_qemu := tc_emulated_*.c tc_qemu.c tc_zfinx.c
TC_SOURCES_gvsoc := tc_gvsoc_start.S tc_gvsoc*.c tc_zfinx.c
TC_SOURCES_pmsis := tc_pmsis*.c
