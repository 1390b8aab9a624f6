# GAP9 builds through the GAP SDK's CMake. platform=board uses a board instead of the SDK's simulator.
CMAKE ?= cmake
platform ?= gvsoc

.PHONY: configure
configure:
	$(if $(GAP_SDK_HOME),,$(error the GAP SDK was not found. Install it and source its configuration script for your board))
	$(if $(filter gvsoc board,$(platform)),,$(error platform=$(platform) is unknown. Use gvsoc or board))
	$(call require,$(CMAKE),Install it (Debian: apt install cmake) or set CMAKE)
	@mkdir -p $(BUILD)
	@{ cat $(RUNTIME)/gap9/sdk.config; echo CONFIG_PLATFORM_$(if $(filter board,$(platform)),BOARD,GVSOC)=y; } > $(BUILD)/sdk.config
	$(CMAKE) -S $(RUNTIME)/gap9 -B $(BUILD) -DTC_SOURCES="$(SOURCES)" \
	  -DTC_CFLAGS="$(filter-out -I% -Werror,$(TC_CFLAGS)) $(CFLAGS)"

export KCONFIG_CONFIG := $(CURDIR)/$(BUILD)/sdk.config
export runner_args += $(foreach image,$(abspath $(IMAGES)),--flash-property=$(image)@flash:readfs_flash:files)

all: configure
	$(CMAKE) --build $(BUILD)

run: all
	$(CMAKE) --build $(BUILD) --target run

clean:
	rm -rf $(BUILD)
