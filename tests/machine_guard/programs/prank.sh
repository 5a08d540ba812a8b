#!/bin/sh
# Has the tests' module do one of its acts.
at() { echo "at=0x$(grep -m1 " $1\$" /proc/kallsyms | cut -d' ' -f1)"; }
case $1 in
call) target=$(at sys_call_table) ;;
interrupt) target=$(at idt_table) ;;
text) target=$(at __x64_sys_reboot) ;;
process) sleep 600 >/dev/null 2>&1 & target=pid=$! ;;
esac
exec insmod /opt/prank.ko "act=$1" $target
