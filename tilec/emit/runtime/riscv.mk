# A stock RISC-V gcc with picolibc. FLOAT=f uses float registers; FLOAT=zfinx (gcc 13 or later) uses integer ones.
RISCV_CC ?= riscv64-unknown-elf-gcc
FLOAT ?= f
COMPILER := $(RISCV_CC)
COMPILER_ADVICE := Install it (Debian: apt install gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf) or set RISCV_CC

# The libraries are named by the nearest architecture that toolchains ship them for.
ifeq ($(FLOAT),f)
TC_CFLAGS += -march=rv32imfc -mabi=ilp32f
TC_LDFLAGS += -march=rv32imf
else ifeq ($(FLOAT),zfinx)
TC_CFLAGS += -march=rv32imc_zicsr_zfinx -mabi=ilp32
TC_LDFLAGS += -march=rv32im
else
$(error FLOAT=$(FLOAT) is unknown. Use f or zfinx)
endif
TC_CFLAGS += --specs=picolibc.specs -ffunction-sections -fdata-sections

.PHONY: picolibc
$(BUILD)/flags: picolibc
picolibc:
	$(call require,$(COMPILER),$(COMPILER_ADVICE))
	$(if $(filter picolibc.specs,$(shell $(COMPILER) -print-file-name=picolibc.specs)),\
	  $(error $(COMPILER) has no picolibc. $(COMPILER_ADVICE)))
ifeq ($(FLOAT),zfinx)
	@test "$$($(COMPILER) -dumpversion | cut -d. -f1)" -ge 13 || \
	  { echo "FLOAT=zfinx needs gcc 13 or later; an older one emulates every float operation" >&2; exit 1; }
endif
