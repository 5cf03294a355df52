/* A QEMU plugin that logs the instructions between each pair of entries to the guest's function at mark=HEX. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Debian does not package qemu-plugin.h. These declarations are from version 1 of that API. */
typedef uint64_t qemu_plugin_id_t;
struct qemu_plugin_tb;
enum qemu_plugin_cb_flags { QEMU_PLUGIN_CB_NO_REGS };
void qemu_plugin_register_vcpu_tb_trans_cb(qemu_plugin_id_t id, void (*)(qemu_plugin_id_t, struct qemu_plugin_tb *));
void qemu_plugin_register_vcpu_tb_exec_cb(struct qemu_plugin_tb *block, void (*)(unsigned cpu, void *data),
                                          enum qemu_plugin_cb_flags flags, void *data);
size_t qemu_plugin_tb_n_insns(const struct qemu_plugin_tb *block);
uint64_t qemu_plugin_tb_vaddr(const struct qemu_plugin_tb *block);
void qemu_plugin_outs(const char *text);

const int qemu_plugin_version = 1;

static uint64_t mark_address;
static uint64_t instruction_count;
static bool is_counting;

static void on_block(unsigned, void *block_length) { instruction_count += (uintptr_t)block_length; }

static void on_mark(unsigned, void *) {
    char line[32];
    snprintf(line, sizeof line, "%" PRIu64 "\n", instruction_count);
    if (is_counting) qemu_plugin_outs(line);
    is_counting = !is_counting;
    instruction_count = 0;
}

static void on_translation(qemu_plugin_id_t, struct qemu_plugin_tb *block) {
    qemu_plugin_register_vcpu_tb_exec_cb(block, qemu_plugin_tb_vaddr(block) == mark_address ? on_mark : on_block,
                                         QEMU_PLUGIN_CB_NO_REGS, (void *)(uintptr_t)qemu_plugin_tb_n_insns(block));
}

int qemu_plugin_install(qemu_plugin_id_t id, const void *, int argc, char **argv) {
    static const char key[] = "mark=";
    const uint64_t thumb_bit = 1;
    if (argc != 1 || strncmp(argv[0], key, strlen(key)) != 0) return -1;
    mark_address = strtoull(argv[0] + strlen(key), nullptr, 16) & ~thumb_bit;
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
    return 0;
}
