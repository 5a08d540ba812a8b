# A server under load, which forks to save.
main() {
    rm -f dump.rdb
    redis-server --port 0 --unixsocket redis.socket --save '' &
    until redis-cli -s redis.socket ping 2>/dev/null; do sleep 0.05; done
    redis-benchmark -s redis.socket -n 2000 -r 1000 -t set,lpush,incr --csv
    redis-cli -s redis.socket bgsave
    echo "= $(redis-cli -s redis.socket llen mylist)"
    redis-cli -s redis.socket shutdown nosave
    wait
}
