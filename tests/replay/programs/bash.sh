# Pipelines, job control, traps and time limits.
main() {
    trap 'echo "trapped at $n"' USR1
    (sleep 0.05; kill -USR1 $$) &
    for ((n = 0; n < 30000; n++)); do :; done
    wait || wait
    timeout 0.1 yes | wc -c
    while read -r line; do echo "$RANDOM $line"; done < <(seq 1000 | shuf | sort -r | head -3)
    seq 300000 | xz -T2 --block-size=256KiB | unxz | md5sum | sed 's/^/= /'
}
