# An editor on a pseudo-terminal, typed at as a person would.
main() {
    rm -f letter
    for keys in i 'Dear ' $'reader\e' yyp $':r !date +\\%N\r' $':wq\r'; do
        sleep 0.1
        printf %s "$keys"
    done | TERM=xterm script -qec 'vim -u NONE -i NONE -N letter' /dev/null | od -c | md5sum
    head -n 2 letter | sed 's/^/= /'
    tail -n 1 letter
}
