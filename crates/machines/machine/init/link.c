#include "link.h"

#include <linux/reboot.h>
#include <net/if.h>
#include <netpacket/packet.h>
#include <sys/socket.h>
#include <time.h>

static const size_t HEADER = offsetof(struct message, bytes);

static int wire;

int open_link(void) {
    wire = sys(socket, AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0);
    /* Room for a full window of every command's input, so that no message is ever dropped. */
    int room = 64 << 20;
    sys(setsockopt, wire, SOL_SOCKET, SO_RCVBUFFORCE, &room, sizeof room);

    sys(ioctl, wire, SIOCSIFNAME, (&(struct ifreq){.ifr_name = "eth1", .ifr_newname = "cordon"}));
    write_file("/proc/sys/net/ipv6/conf/cordon/disable_ipv6", "1");
    struct ifreq card = {.ifr_name = "cordon", .ifr_mtu = sizeof(struct message)};
    long result = sys(ioctl, wire, SIOCSIFMTU, &card);
    card.ifr_flags = IFF_UP | IFF_NOARP;
    result = result ?: sys(ioctl, wire, SIOCSIFFLAGS, &card) ?: sys(ioctl, wire, SIOCGIFINDEX, &card);
    struct sockaddr_ll address = {AF_PACKET, __builtin_bswap16(ETHER_TYPE), .sll_ifindex = card.ifr_ifindex};
    return result ?: sys(bind, wire, &address, sizeof address) ?: wire;
}

struct message *receive(void) {
    static struct message message;
    return sys(recvfrom, wire, &message, sizeof message, MSG_DONTWAIT) < (long)HEADER ? NULL : &message;
}

void tell(enum kind kind, uint32_t command, enum stream stream, const void *payload, size_t length) {
    static struct message message = {.ether_type = __builtin_bswap16(ETHER_TYPE)};
    message.kind = kind, message.command = command, message.stream = stream, message.length = length;
    memcpy(message.bytes, payload, length);
    for (long sent; (sent = sys(write, wire, &message, HEADER + length)) < 0;) {
        if (sent != -ENOBUFS && sent != -ENOMEM) give_up("the network card \"cordon\" is down");
        sys(nanosleep, &(struct timespec){.tv_nsec = 1000000});
    }
}

void tell_number(enum kind kind, uint32_t command, enum stream stream, int32_t number) {
    tell(kind, command, stream, &number, sizeof number);
}

_Noreturn void give_up(const char *why) {
    const char *line = join("cordon-init: ", why);
    int log = sys(open, "/dev/kmsg", O_WRONLY);
    write_file("/proc/sys/kernel/printk", "7");
    write_all(log, line, strlen(line));
    sys(write, log, "\n", 1);
    sys(sync);
    for (;;) sys(reboot, LINUX_REBOOT_MAGIC1, LINUX_REBOOT_MAGIC2, LINUX_REBOOT_CMD_RESTART);
}
