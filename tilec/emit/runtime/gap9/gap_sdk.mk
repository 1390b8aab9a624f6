# GAP9 builds through the GAP SDK's CMake. platform=board uses a board instead of the SDK's simulator.
CMAKE ?= cmake
platform ?= gvsoc
SDK_CONFIG ?= $(RUNTIME)/gap9/sdk.config
PLATFORM_OPTION := CONFIG_PLATFORM_$(if $(filter board,$(platform)),BOARD,GVSOC)=y

# One release of the SDK counts this from the project's folder, and another from the output's, so they are siblings.
export KCONFIG_CONFIG := ../sdk.config

$(BUILD)/flags: always
	$(if $(GAP_SDK_HOME),,$(error the GAP SDK was not found. Install it and source its configuration script for your board))
	$(if $(filter gvsoc board,$(platform)),,$(error platform=$(platform) is unknown. Use gvsoc or board))
	$(call require,$(CMAKE),Install it (Debian: apt install cmake) or set CMAKE)
	$(call record,$(PLATFORM_OPTION) $(SDK_CONFIG))

# The SDK reads its options only when it first configures a folder.
$(BUILD)/sdk.config: $(SDK_CONFIG) $(BUILD)/flags
	@rm -rf $(BUILD)/output
	@{ cat $<; echo; echo $(PLATFORM_OPTION); } > $@

.PHONY: configure
configure: $(BUILD)/sdk.config
	@mkdir -p $(BUILD)/project && cp $(RUNTIME)/gap9/CMakeLists.txt $(BUILD)/project
	$(CMAKE) -S $(BUILD)/project -B $(BUILD)/output -DTC_FOLDER="$$PWD" -DTC_SOURCES="$(SOURCES) $(RUNTIME_SOURCES)" \
	  -DTC_INCLUDES="$(patsubst -I%,%,$(filter -I%,$(TC_CFLAGS) $(CFLAGS)))" -DTC_IMAGES="$(strip $(IMAGES))" \
	  -DTC_CFLAGS="$(filter-out -I% -Werror,$(TC_CFLAGS) $(CFLAGS))" -DTC_LDFLAGS="$(LDFLAGS)"

all: configure
	$(CMAKE) --build $(BUILD)/output

run: all
	$(CMAKE) --build $(BUILD)/output --target run

clean:
	rm -rf $(BUILD)
