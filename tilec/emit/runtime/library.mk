# Each network's NAME.mk includes this. It has no rules, and defines, for all the networks so far:
#
#   TILEC_SOURCES, TILEC_CFLAGS, TILEC_LDLIBS   for a build of your own. TILEC_PLATFORM is pmsis, unless you set host.
#   TILEC_IMAGES                                the files that must be in the flash file system
#   TILEC_RULES                                 or else include this, for tilec's own `make run PLATFORM=...` of SOURCES

# An object's path follows its source's, and must not climb out of the build folder.
TILEC_FOLDER := $(if $(findstring ../,$(TILEC_FOLDER)),$(abspath $(TILEC_FOLDER))/,$(TILEC_FOLDER))
TILEC_RUNTIME := $(or $(TILEC_RUNTIME),$(TILEC_FOLDER)runtime)
TILEC_RULES := $(TILEC_RUNTIME)/application.mk
TILEC_PLATFORM ?= pmsis
include $(TILEC_RUNTIME)/sources.mk

TILEC_NETWORK_SOURCES := $(TILEC_NETWORK_SOURCES) $(addprefix $(TILEC_FOLDER)$(TILEC_NETWORK),_schedule.c _weights.c)
TILEC_IMAGES := $(TILEC_IMAGES) $(addprefix $(TILEC_FOLDER),$(TILEC_IMAGE))
TILEC_PATH_FLAGS := $(TILEC_PATH_FLAGS) -I$(TILEC_FOLDER) -I$(TILEC_FOLDER)runtime \
  $(if $(TILEC_IMAGE),-DTC_FOLDER_OF_$(TILEC_NETWORK)=\"$(TILEC_FOLDER)\")

TILEC_RUNTIME_SOURCES = $(sort $(wildcard $(addprefix $(TILEC_RUNTIME)/,$(TC_SOURCES_$(TILEC_PLATFORM)))))
TILEC_SOURCES = $(TILEC_NETWORK_SOURCES) $(filter-out $(if $(strip $(TILEC_USES_L3)),,%_l3.c),$(TILEC_RUNTIME_SOURCES))
TILEC_CFLAGS = $(TC_OPTIONS) $(TC_PLATFORM_$(TILEC_PLATFORM)) $(TILEC_PATH_FLAGS)
TILEC_LDLIBS = -lm $(if $(filter pmsis,$(TILEC_PLATFORM)),-lgcc)
