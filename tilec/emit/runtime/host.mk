# This machine, with a software cluster. SANITIZE=0 builds without AddressSanitizer and UBSan.
include $(dir $(lastword $(MAKEFILE_LIST)))flags.mk

SANITIZE ?= 1
COMPILER := $(CC)
COMPILER_ADVICE := Install gcc or clang (Debian: apt install gcc) or set CC
ifneq ($(SANITIZE),0)
TC_CFLAGS += -DTC_SANITIZE -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
endif

include $(RUNTIME)/build.mk

run: all
	@$(PROGRAM)
