# Keeps network and disk busy at once. It echoes $1 connections to port 80, each by way of a file, and says "ready" first.
(
    for _ in $(seq "$1"); do
        dd if=/dev/urandom of=/root/junk bs=64k count=20 conv=fsync status=none
        echo 3 >/proc/sys/vm/drop_caches
        cat /root/junk /usr/bin/[a-c]* | cksum
    done
) &
perl -MIO::Socket::INET -e '
    my $listener = IO::Socket::INET->new(LocalPort => 80, Listen => 5, ReuseAddr => 1) or die;
    syswrite STDOUT, "ready\n";
    for (1 .. shift) {
        my $client = $listener->accept;
        open my $file, "+>", "/root/request" or die;
        print {$file} readline $client;
        seek $file, 0, 0;
        system "sync";
        print {$client} readline $file;
    }' "$1"
wait
date +%N
