export PATH="$PATH:/usr/bin:/bin" MESA_SHADER_CACHE_DISABLE=true
mkdir -p /run/cordon/display && cd /run/cordon/display && exec 8>starting 9>running && flock 8 || exit
# A server holds this lock for as long as it lives.
flock -n 9 || exit 0
# Its timer would interrupt a recording every few milliseconds, and its pointer would be in every picture.
ready=$(setsid -f Xvfb :0 -screen 0 "${size}x24" -fbdir "$PWD" -displayfd 3 -nolisten tcp -nolisten unix \
    -noreset -s 0 -dumbSched -nocursor 3>&1 8>&- </dev/null >log 2>&1)
[ -n "$ready" ] || { echo "cordon: the box's X server did not start:"; tail -n 5 log; exit 1; } >&2
