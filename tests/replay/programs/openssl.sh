# A fresh key, and a TLS session with it.
main() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key -out cert 2>/dev/null
    rm -f tls.socket
    openssl s_server -key key -cert cert -unix tls.socket -naccept 1 -www >/dev/null &
    until openssl s_client -unix tls.socket -ign_eof <<<'GET /' >session 2>/dev/null; do sleep 0.05; done
    grep -a 'PSK:' session
    wait
}
