# The newest QEMU and Wine.

as_user_a_machine_is_recorded_saved_and_replayed() {
    mkdir -p image/{dev,etc,proc,root,run,sys,tmp}
    # shellcheck disable=SC2046
    cp --parents /usr/bin/{date,sleep} $(ldd /usr/bin/date /usr/bin/sleep | grep -o '/[^ :]* ' | sort -u) image
    cordon create vm --machine --memory 256M --kernel /opt/kernel/boot/vmlinuz-* --image image
    cordon run --box vm --record -- /usr/bin/date +%N >recorded
    cordon replay vm | cmp - recorded
    cordon run --box vm --record --detach -- /usr/bin/sleep 600
    cordon snapshot vm first
    cordon snapshot vm second
    cordon stop vm
    cordon verify vm
    cordon doctor | grep '^ok *qemu'
}

as_user_wine_changes_only_what_it_is_told_to() {
    export WINEPREFIX=$PWD/prefix WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml='
    PATH=$PATH:/usr/lib/x86_64-linux-gnu/wine
    local key='HKLM\System\CurrentControlSet\Services\Orchard'
    # A prefix is complete after its second start.
    for _ in 1 2; do
        wine cmd /c exit
        wineserver -w
    done
    cordon run --box idle -- wine cmd /c exit
    cordon diff idle
    [ "$(cordon diff idle --json)" = '[]' ]
    cordon run --box b -- wine reg add "$key" /v Start /d 2
    cordon diff b "$key" | grep Start
    cordon commit b --accept-risks "$key"
    wine reg query "$key" | grep Start
    wineserver -w
}
