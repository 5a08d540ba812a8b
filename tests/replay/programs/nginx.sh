# A master and two workers, under wrk.
main() {
    port=$(/usr/bin/python3 -Sc 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')
    echo page >index.html
    {
        echo "daemon off; worker_processes 2; pid nginx.pid; events {} http { access_log off; sendfile on;"
        for kind in client_body proxy fastcgi uwsgi scgi; do echo "${kind}_temp_path $kind;"; done
        echo "server { listen 127.0.0.1:$port; root .; } }"
    } >nginx.conf
    nginx -e stderr -p "$PWD" -c nginx.conf &
    until curl -s "127.0.0.1:$port" | sed 's/^/= /' | grep page; do sleep 0.05; done
    wrk -t1 -c8 -d1s "http://127.0.0.1:$port/"
    kill -QUIT $!
    wait
}
