#include "system.h"

#include <linux/random.h>
#include <net/if.h>
#include <net/route.h>
#include <netinet/in.h>
#include <sys/mount.h>
#include <time.h>

/* The slots of these devices are set in `src/qemu/hardware.rs`. */
#define DISK "0000:00:04.0"
#define GENERATION_PAGE "/sys/bus/pci/devices/0000:00:06.0/resource2"

#define VIRTIO_DRIVER "/sys/bus/pci/drivers/virtio-pci/"

static enum { UNSEEN, IN_USE, PUT_AWAY } disk;

static void mount_at(const char *path, const char *type, const char *options) {
    sys(mkdir, path, 0755);
    sys(mount, type, path, type, MS_NOSUID, options);
}

static void mount_kernel_folders(void) {
    mount_at("/dev", "devtmpfs", NULL);
    mount_at("/proc", "proc", NULL);
    mount_at("/sys", "sysfs", NULL);
}

/* They are named /modules/a, /modules/b and so on, in the order in which they need each other. */
static void load_modules(void) {
    for (char name[] = "a"; *name <= 'z'; ++*name) {
        int module = sys(open, join("/modules/", name), O_RDONLY);
        sys(finit_module, module, "", 0);
        sys(close, module);
        sys(unlink, join("/modules/", name));
    }
}

void boot(void) {
    mount_kernel_folders();
    load_modules();
    /* The kernel forgets the disk, so that the saved machine suits a disk of any size and content. */
    if (!write_file(VIRTIO_DRIVER "unbind", DISK)) give_up("the kernel has no driver virtio_pci");
}

static bool mount_root(const char *device) {
    static const char *const TYPES[] = {"ext4", "xfs", "btrfs"};
    for (size_t index = 0; index < COUNT(TYPES); index++) {
        if (sys(mount, device, "/disk", TYPES[index], MS_NOATIME, NULL)) continue;
        if (!sys(access, "/disk/bin", F_OK) || !sys(access, "/disk/usr", F_OK)) return true;
        sys(umount2, "/disk", 0);
    }
    return false;
}

static void enter_disk(void) {
    write_file(VIRTIO_DRIVER "bind", DISK);
    if (sys(access, "/dev/vda", F_OK)) give_up("the kernel has no driver virtio_blk");
    sys(mkdir, "/disk", 0755);
    bool is_mounted = mount_root("/dev/vda");
    for (char number[] = "1"; !is_mounted && *number <= '9'; ++*number) is_mounted = mount_root(join("/dev/vda", number));
    if (!is_mounted) give_up("the disk has no file system with /bin or /usr that the kernel can mount");
    if (sys(chdir, "/disk") || sys(mount, ".", "/", NULL, MS_MOVE) || sys(chroot, ".")) give_up("cannot enter the disk");

    mount_kernel_folders();
    mount_at("/dev/pts", "devpts", "gid=5,mode=620,ptmxmode=666");
    mount_at("/dev/shm", "tmpfs", NULL);
    mount_at("/run", "tmpfs", "mode=755");
    sys(mkdir, "/run/lock", 01777);
    sys(mkdir, "/tmp", 01777);
    sys(symlink, "/proc/self/fd", "/dev/fd");
    sys(symlink, "/proc/self/fd/0", "/dev/stdin");
    sys(symlink, "/proc/self/fd/1", "/dev/stdout");
    sys(symlink, "/proc/self/fd/2", "/dev/stderr");

    sys(mkdir, "/run/cordon", 0755);
    sys(chmod, GENERATION_PAGE, 0444);
    write_file("/run/cordon/generation", "");
    if (sys(mount, GENERATION_PAGE, "/run/cordon/generation", NULL, MS_BIND)) sys(unlink, "/run/cordon/generation");
}

/* The addresses are a box's. With no ARP, every packet simply goes down the wire. */
static void raise_network(bool has_ipv4, bool has_ipv6) {
    int v4 = sys(socket, AF_INET, SOCK_DGRAM, 0), v6 = sys(socket, AF_INET6, SOCK_DGRAM, 0);
    sys(ioctl, v4, SIOCSIFFLAGS, (&(struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP}));
    struct ifreq card = {.ifr_name = "eth0", .ifr_flags = has_ipv4 ? IFF_UP | IFF_NOARP : 0};
    sys(ioctl, v4, SIOCSIFFLAGS, &card);
    if (has_ipv4) {
        card.ifr_mtu = MOST_PAYLOAD;
        sys(ioctl, v4, SIOCSIFMTU, &card);
        struct sockaddr_in address = {AF_INET, .sin_addr = {__builtin_bswap32(0xc0000002)}};
        memcpy(&card.ifr_addr, &address, sizeof address);
        sys(ioctl, v4, SIOCSIFADDR, &card);
        sys(ioctl, v4, SIOCADDRT, (&(struct rtentry){.rt_dst = {AF_INET}, .rt_flags = RTF_UP, .rt_dev = "eth0"}));
    }
    if (has_ipv6 && !sys(ioctl, v4, SIOCGIFINDEX, &card)) {
        struct {
            uint8_t address[16];
            uint32_t prefix, card;
        } own = {{0xfd, 0x63, 0x6f, 0x72, 0x64, 0x6e, [15] = 2}, 128, card.ifr_ifindex};
        sys(ioctl, v6, SIOCSIFADDR, &own);
        sys(ioctl, v6, SIOCADDRT, (&(struct in6_rtmsg){.rtmsg_flags = RTF_UP, .rtmsg_ifindex = own.card}));
    }
    sys(close, v4);
    sys(close, v6);
}

void reseed(const uint8_t seed[32]) {
    struct {
        int bits, length;
        uint8_t bytes[32];
    } entropy = {.bits = 256, .length = 32};
    memcpy(entropy.bytes, seed, sizeof entropy.bytes);
    int random = sys(open, "/dev/urandom", O_WRONLY);
    sys(ioctl, random, RNDADDENTROPY, &entropy);
    sys(ioctl, random, RNDRESEEDCRNG);
    sys(close, random);
}

void wake(struct wake *order) {
    sys(clock_settime, CLOCK_REALTIME, (&(struct timespec){order->seconds, order->nanoseconds}));
    if (disk == UNSEEN) enter_disk();
    if (disk == PUT_AWAY) sys(mount, NULL, "/", NULL, MS_REMOUNT | MS_NOATIME);
    disk = IN_USE;
    sys(sethostname, order->strings, strlen(order->strings));
    raise_network(order->has_ipv4, order->has_ipv6);
    const char *resolver = next_string(order->strings);
    if (*resolver) {
        sys(unlink, "/etc/resolv.conf");
        write_file("/etc/resolv.conf", resolver);
    }
}

void let_sockets_drain(void) {
    for (int64_t deadline = milliseconds() + 5000; milliseconds() < deadline;) {
        char counts[256] = "", *at = counts;
        int file = sys(open, "/proc/net/sockstat", O_RDONLY);
        sys(read, file, counts, sizeof counts - 1);
        sys(close, file);
        while (*at && !starts_with(at, "orphan ")) at++;
        if (!*at || starts_with(at, "orphan 0")) return;
        sys(nanosleep, &(struct timespec){.tv_nsec = 20000000});
    }
}

void put_disk_away(void) {
    if (sys(mount, NULL, "/", NULL, MS_REMOUNT | MS_RDONLY)) sys(sync);
    disk = PUT_AWAY;
}
