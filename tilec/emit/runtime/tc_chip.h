/* What is so on each chip, whatever the target file says. Assembly includes this too. */
#ifndef TC_CHIP_H
#define TC_CHIP_H

#include "tc_config.h"

#ifdef TC_TARGET_GAP9
#define TC_ON_CHIP(siracusa, gap9) gap9
#else
#define TC_ON_CHIP(siracusa, gap9) siracusa
#endif

/* On bare metal, in GVSoC.                     Siracusa    GAP9 */
#define TC_CONTROLLER_HART           TC_ON_CHIP(0x3E0,      9)
#define TC_CONTROLLER_HAS_FPU        TC_ON_CHIP(0,          1)
#define TC_CONTROLLER_INTERRUPT_UNIT TC_ON_CHIP(0x1A109800, 0x1A109000)
#define TC_CONSOLE                   TC_ON_CHIP(0x1A10F000, 0x1A120000)
#define TC_MCHAN_PORT                TC_ON_CHIP(0x10204400, 0x10204800)
#define TC_L1_END                    TC_ON_CHIP(0x10040000, 0x10020000)
#define TC_SIMULATOR_HAS_L3          TC_ON_CHIP(1,          0)

/* Siracusa's uDMA has 20 bits for a size or a stride. Its HyperBus has two transaction ids, and where the simulator
 * waits for a free one, the design hands out one that is in use. GAP9's limits are not public, and taken to be the same. */
#define TC_L3_MAX_BYTES 1048575u
#define TC_L3_MAX_REQUESTS 2

#endif
