# Prints its generation and some of the kernel's random bytes, and then again at the very moment of each reset, for as
# many resets as its argument says.
$| = 1;
open my $file, "<", "/run/cordon/generation" or die $!;
my $page = syscall(9, 0, 4096, 1, 1, fileno $file, 0);
my ($shown, $bytes) = ("", "\0" x 8);
for (0 .. shift) {
    my $generation;
    do { $generation = unpack "P8", pack "Q", $page + 104 } while $generation eq $shown;
    syscall(318, $bytes, 8, 0) == 8 or die $!;
    printf "%s %s\n", map { unpack "H*", $_ } $shown = $generation, $bytes;
}
