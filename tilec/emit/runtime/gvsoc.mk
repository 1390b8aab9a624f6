# Bare metal on the GVSoC simulator. GVSOC_FLAGS passes options to it.
include $(dir $(lastword $(MAKEFILE_LIST)))flags.mk

GVSOC ?= gvsoc
GVSOC_GAP9 ?= $(GVSOC)
ifeq ($(TARGET),gap9)
SIMULATOR := $(GVSOC_GAP9)
SIMULATOR_ADVICE := Put a GVSoC that has the gap9 target on PATH or set GVSOC_GAP9
L2_BYTES := 1600K
FLOAT ?= zfinx
ifeq ($(FLOAT),f)
$(error GAP9 has no float registers, so FLOAT=f would crash. Leave FLOAT out)
endif
else
SIMULATOR := $(GVSOC)
SIMULATOR_ADVICE := Build gvsoc/gvsoc from GitHub with TARGETS=siracusa, then put install/bin on PATH or set GVSOC
L2_BYTES := 2M
ifeq ($(FLOAT),zfinx)
$(warning GVSoC's Siracusa has float registers, so with FLOAT=zfinx its float results are wrong)
endif
endif

include $(RUNTIME)/riscv.mk

LINKER_SCRIPT := $(RUNTIME)/gvsoc.ld
TC_LDFLAGS += $(if $(CLANG_TARGET),,-nostartfiles) -Wl,--defsym=__l2_bytes=$(L2_BYTES) -T$(LINKER_SCRIPT)

include $(RUNTIME)/build.mk

# The simulator opens files in its working directory. It garbles an accent or a space in a path, so it is started
# there, and never sees this folder's name. A relative path to it still counts from here.
FROM_HERE = $(if $(findstring /,$(filter-out /% ~%,$(firstword $(SIMULATOR)))),"$$OLDPWD"/)
run: all
	$(call require,$(SIMULATOR),$(SIMULATOR_ADVICE))
	@$(if $(strip $(IMAGES)),cp $(IMAGES) $(BUILD))
	@cd ./$(BUILD) && $(FROM_HERE)$(SIMULATOR) --target=$(TARGET) --work-dir=. --binary=$(notdir $(PROGRAM)) $(GVSOC_FLAGS) run
