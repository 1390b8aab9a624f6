# rv32 under QEMU, with a software cluster and the portable kernels.
include $(dir $(lastword $(MAKEFILE_LIST)))flags.mk
include $(RUNTIME)/riscv.mk

QEMU ?= qemu-system-riscv32
CPU_f := rv32
CPU_zfinx := rv32,f=false,d=false,zfinx=true
# 384 MiB for code and constants, then 608 MiB for data and L3. QEMU keeps its device tree above them.
TC_LDFLAGS += -Wl,--defsym=__flash=0x80000000,--defsym=__flash_size=0x18000000
TC_LDFLAGS += -Wl,--defsym=__ram=0x98000000,--defsym=__ram_size=0x26000000,--defsym=__stack_size=0x100000 $(SEMIHOSTED)

include $(RUNTIME)/build.mk

run: all
	$(call require,$(QEMU),Install it (Debian: apt install qemu-system-misc) or set QEMU)
	@$(QEMU) -M virt -cpu $(CPU_$(FLOAT)) -m 1G -bios none -display none -serial none -monitor none -nic none \
	  -chardev stdio,id=console -semihosting-config enable=on,target=native,chardev=console -kernel $(PROGRAM) < /dev/null
