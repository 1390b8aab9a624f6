/* L3 through the board's RAM driver, and images from its read-only flash file system. */
#include <stdio.h>
#include <string.h>

#include "tc_runtime.h"

void tc_l3_close(void);

#if TC_L3_SIZE == 0

void tc_l3_close(void) {}

#else

#include "bsp/bsp.h"
#include "bsp/flash.h"
#include "bsp/fs.h"
#include "bsp/fs/readfs.h"
#include "bsp/ram.h"

#ifdef TC_TARGET_SIRACUSA
#include "bsp/flash/hyperflash.h"
#include "bsp/ram/hyperram.h"
#define pi_default_flash_conf pi_hyperflash_conf
#define pi_default_flash_conf_init pi_hyperflash_conf_init
#define pi_default_ram_conf pi_hyperram_conf
#define pi_default_ram_conf_init pi_hyperram_conf_init
#endif

#define REQUESTS 4
#define CHUNK_BYTES 2048

static struct pi_device ram;
static int ram_is_open;
static uint32_t used_bytes;

/* Command n uses request n % REQUESTS, once command n - REQUESTS has finished. */
static pi_cl_ram_req_t requests[REQUESTS];
static uint32_t issued_commands, finished_commands;

static int open_ram(void) {
    static struct pi_default_ram_conf configuration;
    pi_default_ram_conf_init(&configuration);
    pi_open_from_conf(&ram, &configuration);
    ram_is_open = !pi_ram_open(&ram);
    return ram_is_open ? 0 : -1;
}

void tc_l3_close(void) {
    if (ram_is_open)
        pi_ram_close(&ram);
    ram_is_open = 0;
    used_bytes = 0;
}

int tc_l3_acquire(uint32_t bytes, uint32_t *base) {
    if (bytes > TC_L3_SIZE - used_bytes || (!ram_is_open && open_ram()) || pi_ram_alloc(&ram, base, bytes ? bytes : 1))
        return -1;
    used_bytes += bytes;
    return 0;
}

void tc_l3_write(uint32_t address, const void *l2, uint32_t bytes) {
    if (bytes)
        pi_ram_write(&ram, address, (void *)l2, bytes);
}

void tc_l3_read(uint32_t address, void *l2, uint32_t bytes) {
    static uint8_t last_word[4] TC_L2_DATA;
    uint32_t whole_words = bytes & ~3u;
    if (whole_words)
        pi_ram_read(&ram, address, l2, whole_words);
    if (bytes > whole_words) {
        pi_ram_read(&ram, address + whole_words, last_word, bytes - whole_words);
        memcpy((uint8_t *)l2 + whole_words, last_word, bytes - whole_words);
    }
}

static int copy_file(pi_fs_file_t *file, uint32_t address, uint32_t bytes) {
    static uint8_t chunk[CHUNK_BYTES] TC_L2_DATA;
    for (uint32_t done = 0; done < bytes; done += CHUNK_BYTES) {
        uint32_t count = bytes - done < CHUNK_BYTES ? bytes - done : CHUNK_BYTES;
        if (pi_fs_read(file, chunk, count) != (int32_t)count)
            return -1;
        tc_l3_write(address + done, chunk, count);
    }
    return 0;
}

/* It stays mounted, since closing the flash would stop the bus that the RAM shares. */
static struct pi_device *mount_file_system(void) {
    static struct pi_device flash, file_system;
    static struct pi_default_flash_conf flash_configuration;
    static struct pi_readfs_conf configuration;
    static int mounted;
    if (!mounted) {
        pi_default_flash_conf_init(&flash_configuration);
        pi_open_from_conf(&flash, &flash_configuration);
        pi_readfs_conf_init(&configuration);
        configuration.fs.flash = &flash;
        pi_open_from_conf(&file_system, &configuration);
        mounted = !pi_flash_open(&flash) && !pi_fs_mount(&file_system);
    }
    return mounted ? &file_system : NULL;
}

int tc_l3_load(uint32_t address, const char *image_file, uint32_t bytes) {
    struct pi_device *file_system = mount_file_system();
    pi_fs_file_t *file = file_system ? pi_fs_open(file_system, image_file, 0) : NULL;
    int status = file ? copy_file(file, address, bytes) : -1;
    if (file)
        pi_fs_close(file);
    if (status)
        printf("tilec runtime: cannot read %u bytes from %s in flash\n", (unsigned)bytes, image_file);
    return status;
}

static void finish_through(uint32_t command) {
    while (finished_commands < command)
        pi_cl_ram_copy_wait(&requests[finished_commands++ % REQUESTS]);
}

static void issue(tc_l3_t *handle, int inward, const void *l2, uint32_t address, uint32_t bytes, uint32_t row_bytes,
                  uint32_t stride) {
    if (!bytes)
        return;
    if (issued_commands - finished_commands == REQUESTS)
        finish_through(finished_commands + 1);
    pi_cl_ram_req_t *request = &requests[issued_commands % REQUESTS];
    if (row_bytes == bytes)
        pi_cl_ram_copy(&ram, address, (void *)l2, bytes, inward, request);
    else
        pi_cl_ram_copy_2d(&ram, address, (void *)l2, bytes, stride, row_bytes, inward, request);
    handle->last_command = ++issued_commands;
}

void tc_l3_wait(tc_l3_t *handle) {
    finish_through(handle->last_command);
    handle->last_command = 0;
    __asm__ volatile("" ::: "memory");
}

#include "tc_l3_queue.h"

#endif
