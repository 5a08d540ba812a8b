# Backends that share buffers and locks, under pgbench.
postgres_bin=$(printf '%s\n' /usr/lib/postgresql/*/bin | tail -n 1)

# The server refuses to run as root.
as_owner() {
    if [ "$(id -u)" = 0 ]; then set -- setpriv --reuid 64000 --regid 64000 --clear-groups "$@"; fi
    "$@"
}

prepare() {
    mkdir data
    if [ "$(id -u)" = 0 ]; then chown 64000:64000 data; fi
    # initdb insists on a name for its user.
    echo "test:x:$(stat -c %u:%g data):::" >passwd
    LD_PRELOAD=libnss_wrapper.so NSS_WRAPPER_PASSWD=passwd NSS_WRAPPER_GROUP=/etc/group \
        as_owner "$postgres_bin/initdb" --no-sync --auth=trust --username=test data >/dev/null
}

main() {
    export PGHOST=$PWD/data PGUSER=test PGDATABASE=postgres
    as_owner "$postgres_bin/postgres" -D data -k "$PGHOST" -h '' -F -B 16MB 2>log &
    until "$postgres_bin/pg_isready" -q; do sleep 0.05; done
    "$postgres_bin/psql" -qc 'drop table if exists t; create table t(pid int, value float)' 2>/dev/null
    "$postgres_bin/pgbench" -n -c 3 -t 40 -f - <<<'insert into t values(pg_backend_pid(), random())' | grep tps
    "$postgres_bin/psql" -Atc "select md5(string_agg(pid || ' ' || value, ',')) from t" -c "select '= ' || count(*) from t"
    kill -INT "$(head -n 1 data/postmaster.pid)"
    wait
}
