# The vendor's SDK, after sourcing its configuration script. Add platform=board to use a board instead of GVSoC.
include $(dir $(lastword $(MAKEFILE_LIST)))flags.mk

# The SDK declares static functions that it never defines.
TC_CFLAGS += -Wno-unused-function

ifeq ($(TARGET),gap9)
include $(RUNTIME)/gap9/gap_sdk.mk
else ifndef PULP_SDK_HOME
all run:
	$(error pulp-sdk was not found. Get pulp-platform/pulp-sdk from GitHub and source its configs/siracusa.sh)

clean:
	rm -rf $(BUILD)
else

APP := network
APP_SRCS := $(SOURCES) $(RUNTIME_SOURCES)
APP_CFLAGS += -O2
# The SDK's own -lgcc comes too early for libm's helpers.
APP_LDFLAGS += $(LDFLAGS) -lm -lgcc
READFS_FILES := $(abspath $(IMAGES))
override TARGET_BUILD_DIR := $(CURDIR)/$(BUILD)

include $(RULES_DIR)/pmsis_rules.mk

# For a board the SDK's `run` would not build first.
run: build

# Our sources alone get the strict flags. The SDK's headers need GNU C, and count as system headers.
COMPILE := $(PULP_CC) $(patsubst -I%,-isystem %,$(PULP_APP_CFLAGS_$(APP))) -std=gnu99 $(TC_CFLAGS) $(CFLAGS)
OBJECTS := $(patsubst %.c,$(TARGET_BUILD_DIR)/$(APP)/%.o,$(APP_SRCS))

$(BUILD)/flags: always
	$(call require,$(PULP_CC),Install the PULP gcc and set PULP_RISCV_GCC_TOOLCHAIN)
	$(call record,$(COMPILE))

$(OBJECTS): $(TARGET_BUILD_DIR)/$(APP)/%.o: %.c $(BUILD)/flags
	@mkdir -p $(@D)
	@echo "CC $<" >&2
	@$(COMPILE) -MMD -MP -c $< -o $@

endif
