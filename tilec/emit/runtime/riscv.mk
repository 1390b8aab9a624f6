# A stock gcc or clang, with picolibc. FLOAT=f keeps floats in their own registers, FLOAT=zfinx in integer ones.
FLOAT ?= f
RISCV_GCC ?= riscv64-unknown-elf-gcc
GCC_ADVICE := Debian: apt install gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf

# The libraries are named by the nearest architecture that toolchains ship them for.
ifeq ($(FLOAT),f)
ARCHITECTURE := -march=rv32imfc -mabi=ilp32f
LIBRARY_ARCHITECTURE := -march=rv32imf -mabi=ilp32f
COMPILER_ADVICE := Install gcc ($(GCC_ADVICE)) or set RISCV_CC
else ifeq ($(FLOAT),zfinx)
ARCHITECTURE := -march=rv32imc_zicsr_zfinx -mabi=ilp32
LIBRARY_ARCHITECTURE := -march=rv32im -mabi=ilp32
COMPILER_ADVICE := Floats in integer registers need clang, or gcc 13 or later. Install one \
  ($(GCC_ADVICE) clang-19) or set RISCV_CC
else
$(error FLOAT=$(FLOAT) is unknown. Use f or zfinx)
endif

# gcc 12 accepts Zfinx and then emulates every operation, so a compiler is judged by the code that it writes.
clang_target = $(if $(findstring clang,$(shell $(1) --version 2> /dev/null)),--target=riscv32-unknown-elf)
uses_fpu = $(findstring fmul.s,$(shell echo 'float f(float x) { return x * x; }' | \
  $(1) $(call clang_target,$(1)) $(ARCHITECTURE) -S -xc - -o - 2> /dev/null))
first_able = $(if $(1),$(if $(call uses_fpu,$(word 1,$(1))),$(word 1,$(1)),$(call first_able,$(wordlist 2,9,$(1)))))
COMPILER := $(or $(RISCV_CC),$(call first_able,$(RISCV_GCC) clang-19 clang),$(RISCV_GCC))
CLANG_TARGET := $(call clang_target,$(COMPILER))

TC_CFLAGS += $(ARCHITECTURE) -ffunction-sections -fdata-sections
ifeq ($(CLANG_TARGET),)
LIBRARY_OWNER := $(COMPILER)
TC_CFLAGS += --specs=picolibc.specs
TC_LDFLAGS += $(LIBRARY_ARCHITECTURE)
SEMIHOSTED := --oslib=semihost --crt0=semihost
else
# clang comes with no libraries for RISC-V. It borrows gcc's, and its linker, which may not know clang's DWARF 5.
LIBRARY_OWNER := $(RISCV_GCC)
ask_gcc = $(shell $(RISCV_GCC) --specs=picolibc.specs $(LIBRARY_ARCHITECTURE) $(1) 2> /dev/null)
PICOLIBC := $(patsubst %/include/picolibc.h,%,$(filter %/picolibc.h,$(call ask_gcc,-M -include picolibc.h -xc /dev/null)))
LIBRARIES := $(PICOLIBC)/lib/$(call ask_gcc,-print-multi-directory)
TC_CFLAGS += $(CLANG_TARGET) -isystem $(PICOLIBC)/include -ftls-model=local-exec -fdebug-default-version=4
TC_LDFLAGS += --ld-path=$(call ask_gcc,-print-prog-name=ld) -Wl,-melf32lriscv,--gc-sections -nostdlib
TC_LDFLAGS += -L$(LIBRARIES) -L$(dir $(call ask_gcc,-print-libgcc-file-name))
TC_LIBRARIES = -Wl,--start-group -lc -lgcc $(if $(LINKER_SCRIPT),,-lsemihost) -Wl,--end-group
SEMIHOSTED := $(LIBRARIES)/crt0-semihost.o -T$(PICOLIBC)/lib/picolibc.ld
endif

.PHONY: toolchain
$(BUILD)/flags: toolchain
toolchain:
	$(call require,$(COMPILER),$(COMPILER_ADVICE))
	$(if $(call uses_fpu,$(COMPILER)),,$(error $(COMPILER) cannot use the FPU with FLOAT=$(FLOAT). $(COMPILER_ADVICE)))
	$(call require,$(LIBRARY_OWNER),clang needs its libraries. Install it ($(GCC_ADVICE)) or set RISCV_GCC)
	$(if $(filter picolibc.specs,$(shell $(LIBRARY_OWNER) -print-file-name=picolibc.specs)),\
	  $(error $(LIBRARY_OWNER) has no picolibc. Install it ($(GCC_ADVICE))))
