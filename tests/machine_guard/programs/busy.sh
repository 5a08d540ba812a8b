#!/bin/bash
# For so many seconds, does all that an innocent guest might that could look like harm. Each chore prints its name.
set -e
call() { perl -e '$number = shift; syscall($number, @ARGV, 0, 0) == 0 or die $!' "$@"; }
mount=165 swapon=167 swapoff=168
call $mount none /sys/kernel/tracing tracefs
call $mount none /sys/fs/cgroup cgroup2
fallocate -l 256M /swap && chmod 600 /swap && mkswap -q /swap && call $swapon /swap
cd /sys/kernel/tracing

processes() { for _ in {1..10}; do (true &) | cat; done; unshare --pid --net --fork --mount-proc ps >/dev/null; /opt/threads; }
heaps() { perl -e '$h{$_} = "x" x ($_ % 900) for 1..20000; sleep 1; delete $h{$_} for 1..15000; fork ? wait : exit'; }
files() { tar -C /usr/share -c perl5 dpkg | gzip -1 >/tmp/archive; sync; rm /tmp/archive; }
memory() { echo 32M >/sys/fs/cgroup/memory.reclaim || true; sysctl -q vm.drop_caches=3 vm.compact_memory=1; sleep 1; } 2>/dev/null
modules() { insmod /opt/prank.ko; sleep 0.3; rmmod prank; }
patches() {
    echo 'vfs_*' >set_ftrace_filter
    echo 'p:opened do_sys_openat2' >kprobe_events
    # The kernel refuses an offset that is in the middle of an instruction.
    for offset in {10..25}; do echo "p:inside vfs_read+$offset" >>kprobe_events && break; done 2>/dev/null
    for state in '1 function' '0 nop'; do
        sysctl -q kernel.sched_schedstats="${state% *}"
        tee events/{sched,kprobes}/enable <<<"${state% *}" >/dev/null
        echo "${state#* }" >current_tracer
        sleep 0.3
    done
}

chores=()
for chore in processes heaps files memory modules patches; do
    (while :; do $chore; echo $chore; ((SECONDS < $1)) || exit 0; done) &
    chores+=($!)
done
for chore in "${chores[@]}"; do wait "$chore"; done
call $swapoff /swap
