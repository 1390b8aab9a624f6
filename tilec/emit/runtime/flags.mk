# Flags for every platform. STACK_BYTES sets each cluster core's stack; CFLAGS adds to the rest.
RUNTIME := $(patsubst %/,%,$(dir $(lastword $(MAKEFILE_LIST))))
BUILD := build/$(PLATFORM)

include $(RUNTIME)/sources.mk
RUNTIME_SOURCES := $(sort $(wildcard $(addprefix $(RUNTIME)/,$(TC_SOURCES_$(PLATFORM)))))

TC_CFLAGS := -Wall -Wextra -Werror $(TC_OPTIONS) $(TC_PLATFORM_$(PLATFORM)) $(TILEC_PATH_FLAGS) -I. -I$(RUNTIME)
TC_CFLAGS += $(if $(STACK_BYTES),-DTC_STACK_BYTES=$(STACK_BYTES)) $(if $(filter 1,$(PROFILE)),-DTC_PROFILE)
TC_CFLAGS += $(if $(CLOCK_MHZ),-DCLOCK_MHZ=$(CLOCK_MHZ))

# $(call require,PROGRAM,ADVICE) in a recipe stops the build when PROGRAM is missing.
require = $(if $(shell command -v $(firstword $(1))),,$(error $(firstword $(1)) was not found. $(2)))

# $(call record,TEXT) in a recipe rewrites its target only when TEXT changes, so that new flags rebuild everything.
record = @mkdir -p $(@D) && { echo '$(1)' | cmp -s - $@ || echo '$(1)' > $@; }

.DEFAULT_GOAL := all
.PHONY: all run clean always
.DELETE_ON_ERROR:
