# Bare-metal Siracusa on the GVSoC simulator. GVSOC_FLAGS passes options to it.
include $(dir $(lastword $(MAKEFILE_LIST)))flags.mk
include $(RUNTIME)/riscv.mk

ifneq ($(TARGET),siracusa)
$(error PLATFORM=gvsoc is Siracusa only. For $(TARGET), use PLATFORM=pmsis, qemu or host)
endif

GVSOC ?= gvsoc
GVSOC_ADVICE := Build gvsoc/gvsoc from GitHub with TARGETS=siracusa, then put install/bin on PATH or set GVSOC
RUNTIME_SOURCES := tc_gvsoc_start.S tc_gvsoc.c tc_gvsoc_l3.c
LINKER_SCRIPT := $(RUNTIME)/siracusa.ld
TC_CFLAGS += -DTC_PLATFORM_GVSOC
TC_LDFLAGS += -nostartfiles -T$(LINKER_SCRIPT)

include $(RUNTIME)/build.mk

# The simulator opens files in its working directory. It garbles an accent or a space in a path, so it is started
# there, and never sees this folder's name. A relative GVSOC still counts from here.
FROM_HERE = $(if $(findstring /,$(filter-out /% ~%,$(firstword $(GVSOC)))),"$$OLDPWD"/)
run: all
	$(call require,$(GVSOC),$(GVSOC_ADVICE))
	@$(if $(strip $(IMAGES)),cp $(IMAGES) $(BUILD))
	@cd ./$(BUILD) && $(FROM_HERE)$(GVSOC) --target=siracusa --work-dir=. --binary=$(notdir $(PROGRAM)) $(GVSOC_FLAGS) run
