/* A plugin for qemu-user 7.2: each getppid call prints the executed instruction count.
 * Debian ships no header for plugins, so the calls are declared here. */
#include <inttypes.h>
#include <stdio.h>

enum { SYSCALL_GETPPID = 173, INLINE_ADD_U64 = 0 };
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*callback)(uint64_t, void *));
void qemu_plugin_register_vcpu_syscall_cb(uint64_t id, void (*callback)(uint64_t, unsigned, int64_t));
void qemu_plugin_register_vcpu_tb_exec_inline(void *block, int operation, void *counter, uint64_t amount);
size_t qemu_plugin_tb_n_insns(void *block);

int qemu_plugin_version = 1;
static uint64_t instruction_count;

static void handle_block_translation(uint64_t id, void *block) {
    qemu_plugin_register_vcpu_tb_exec_inline(block, INLINE_ADD_U64, &instruction_count, qemu_plugin_tb_n_insns(block));
}

static void handle_syscall(uint64_t id, unsigned cpu, int64_t number) {
    if (number == SYSCALL_GETPPID) dprintf(1, "instructions %" PRIu64 "\n", instruction_count);
}

int qemu_plugin_install(uint64_t id) {
    qemu_plugin_register_vcpu_tb_trans_cb(id, handle_block_translation);
    qemu_plugin_register_vcpu_syscall_cb(id, handle_syscall);
    return 0;
}
