# Builds and runs your SOURCES, with the networks that were included before it, as the self-test is built and run.
PLATFORM ?= host
ifeq ($(filter $(PLATFORM),host qemu gvsoc pmsis),)
$(error PLATFORM is '$(PLATFORM)'; use host, qemu, gvsoc or pmsis)
endif

TARGET := $(TILEC_TARGET)
override SOURCES += $(TILEC_NETWORK_SOURCES)
override IMAGES += $(TILEC_IMAGES)
include $(TILEC_RUNTIME)/$(PLATFORM).mk
