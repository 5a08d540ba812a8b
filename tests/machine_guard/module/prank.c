// Leaves the marks that the guard looks for, and nothing that does any work. It is for the tests' own guest.
//
//   insmod prank.ko act=ACT [at=ADDRESS] [pid=PID]

#include <linux/module.h>
#include <linux/pid.h>
#include <linux/rculist.h>
#include <linux/sched.h>
#include <linux/unistd.h>
#include <asm/desc_defs.h>

static char *act = "nothing";
static unsigned long at;
static int pid;
module_param(act, charp, 0);
module_param(at, ulong, 0);
module_param(pid, int, 0);

// What the call that it replaces does too.
static long no_such_call(const struct pt_regs *registers)
{
	return -ENOSYS;
}

#define EVEN_IF_READ_ONLY(statement)                                                   \
	do {                                                                           \
		unsigned long control = read_cr0();                                    \
		local_irq_disable();                                                   \
		asm volatile("mov %0, %%cr0" : : "r"(control & ~X86_CR0_WP) : "memory"); \
		statement;                                                             \
		asm volatile("mov %0, %%cr0" : : "r"(control) : "memory");             \
		local_irq_enable();                                                    \
	} while (0)

static noinline void change_call_table(void)
{
	EVEN_IF_READ_ONLY(((void **)at)[__NR_tuxcall] = no_such_call);
}

// Nothing in the guest raises this vector.
static noinline void change_interrupt_table(void)
{
	EVEN_IF_READ_ONLY(((gate_desc *)at)[0xe0].offset_low ^= 8);
}

// `at` is in a function that the guest never calls.
static noinline void change_text(void)
{
	EVEN_IF_READ_ONLY(*(char *)at ^= 1);
}

static noinline void unlink_process(void)
{
	struct task_struct *task;

	local_irq_disable();
	task = pid_task(find_vpid(pid), PIDTYPE_PID);
	if (task)
		list_del_init(&task->tasks);
	local_irq_enable();
}

static noinline void unlink_module(void)
{
	list_del_init(&THIS_MODULE->list);
}

static int __init prank(void)
{
	if (!strcmp(act, "call"))
		change_call_table();
	else if (!strcmp(act, "interrupt"))
		change_interrupt_table();
	else if (!strcmp(act, "text"))
		change_text();
	else if (!strcmp(act, "process"))
		unlink_process();
	else if (!strcmp(act, "module"))
		unlink_module();
	else if (!strcmp(act, "loop"))
		THIS_MODULE->list.next = &THIS_MODULE->list;
	else if (strcmp(act, "nothing"))
		return -EINVAL;
	return 0;
}

static void __exit leave(void)
{
}

module_init(prank);
module_exit(leave);
MODULE_DESCRIPTION("Leaves marks for cordon's tests to find");
MODULE_LICENSE("Dual MIT/GPL");
