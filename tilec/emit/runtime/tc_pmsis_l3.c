/* L3 through the board's RAM driver, and images from its read-only flash file system. */
#include <stdio.h>
#include <string.h>

#include "tc_runtime.h"

#if TC_L3_SIZE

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

#include "tc_l3_calls.h"

#define CHUNK_BYTES 2048

static struct pi_device ram;
static int ram_is_open;
static uint32_t used_bytes;
static pi_cl_ram_req_t requests[TC_L3_MAX_REQUESTS];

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

static void copy_now(int inward, const void *l2, uint32_t address, uint32_t bytes) {
    if (inward)
        pi_ram_read(&ram, address, (void *)l2, bytes);
    else
        pi_ram_write(&ram, address, (void *)l2, bytes);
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

int tc_read_image(const char *image_file, uint32_t offset, void *to, uint32_t bytes) {
    struct pi_device *file_system = mount_file_system();
    pi_fs_file_t *file = file_system ? pi_fs_open(file_system, image_file, 0) : NULL;
    if (!file)
        return -1;
    int failed = pi_fs_seek(file, offset) || pi_fs_read(file, to, bytes) != (int32_t)bytes;
    pi_fs_close(file);
    return -failed;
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

static void start_request(uint32_t number, tc_l3_t *handle, int inward, const void *l2, uint32_t address,
                          uint32_t bytes, uint32_t row_bytes, uint32_t stride) {
    pi_cl_ram_req_t *request = &requests[number % TC_L3_MAX_REQUESTS];
    (void)handle;
    if (row_bytes == bytes)
        pi_cl_ram_copy(&ram, address, (void *)l2, bytes, inward, request);
    else
        pi_cl_ram_copy_2d(&ram, address, (void *)l2, bytes, stride, row_bytes, inward, request);
}

static void finish_request(uint32_t number) { pi_cl_ram_copy_wait(&requests[number % TC_L3_MAX_REQUESTS]); }

#endif
