# What every build needs. CMake reads these lines too, so they hold nothing but words.

# Results depend on the last three, and one kernel needs the frame pointer's register.
TC_OPTIONS := -O2 -fomit-frame-pointer -fno-math-errno -ffp-contract=off -fwrapv -fno-strict-aliasing

TC_PLATFORM_host := -DTC_PLATFORM_HOST
TC_PLATFORM_qemu := -DTC_PLATFORM_QEMU
TC_PLATFORM_gvsoc := -DTC_PLATFORM_GVSOC
TC_PLATFORM_pmsis := -DTC_PLATFORM_PMSIS

# The runtime's sources. Only a network that uses L3 needs those that end in _l3.c.
TC_SOURCES_host := tc_emulated_*.c tc_host.c
TC_SOURCES_qemu := tc_emulated_*.c tc_qemu.c tc_zfinx.c
TC_SOURCES_gvsoc := tc_gvsoc_start.S tc_gvsoc*.c tc_zfinx.c
TC_SOURCES_pmsis := tc_pmsis*.c
