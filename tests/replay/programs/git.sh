# Commits, packing with threads, a clone and a search.
main() {
    rm -rf origin clone
    git init -q origin
    cp -r /usr/include/linux/netfilter origin
    date +%N >origin/time
    git -C origin add .
    git -C origin -c user.name=test -c user.email=test@example.invalid commit -qm first
    git -C origin gc -q
    git clone -q origin clone
    git -C clone rev-parse HEAD
    git -C clone grep -c enum | md5sum | sed 's/^/= /'
}
