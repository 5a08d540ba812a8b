# Processes that share a mapped database and its write-ahead log.
main() {
    rm -f db db-wal db-shm
    sqlite3 db 'pragma journal_mode=wal; create table t(writer, value)'
    for writer in 1 2 3; do
        for _ in $(seq 30); do echo "insert into t values($writer, random());"; done |
            sqlite3 -cmd '.timeout 60000' -cmd 'pragma mmap_size=1000000; pragma synchronous=off' db &
    done
    wait
    sqlite3 db "select group_concat(writer, ''), max(value) from t; select '= ' || count(*) from t"
}
