# Boxes and their quotas, among a system's own services and file systems.

as_user_a_change_is_reviewed_and_committed() {
    echo old >file
    cordon run --box b -- sh -c 'echo new >file'
    [ "$(cat file)" = old ]
    cordon diff b | grep file
    cordon commit b
    [ "$(cat file)" = new ]
}

as_user_quotas_are_enforced_by_a_cgroup() {
    local scope=(systemd-run --quiet --user --scope -p CPUWeight=100 -p TasksMax=infinity)
    "${scope[@]}" cordon run --rm --memory 64M --pids 4 --cpus 0.5 -- hoard 8 2>&1 | tee said
    [ "$(grep -o 'by cgroup v2' said | wc -l)" = 3 ]
    exits 137 "${scope[@]}" cordon run --rm --memory 64M -- hoard 200
    exits 2 "${scope[@]}" cordon run --rm --pids 4 -- sh -c 'for n in 1 2 3 4; do sleep 60 & done'
}

as_user_a_quota_leaves_a_box_within_its_callers_limits() {
    exits 137 systemd-run --quiet --user --scope -p MemoryMax=100M cordon run --rm --pids 20 -- hoard 200
}

as_root_a_user_of_a_directory_service_has_a_name() {
    mkdir -p /run/userdb
    install -d -o 60100 -g 60100 /home/grace
    echo '{"userName":"grace","uid":60100,"gid":60100,"homeDirectory":"/home/grace"}' >/run/userdb/grace.user
    echo '{"groupName":"navy","gid":60100}' >/run/userdb/navy.group
    ln -s grace.user /run/userdb/60100.user
    ln -s navy.group /run/userdb/60100.group
    cd /home/grace || exit
    names=$(HOME=$PWD setpriv --reuid 60100 --regid 60100 --clear-groups cordon run --rm -- sh -c 'id -un; id -gn')
    [ "$names" = $'grace\nnavy' ]
}

as_root_files_of_different_subvolumes_are_different() {
    truncate -s 200M /var/tmp/btrfs.img
    mkfs.btrfs -q /var/tmp/btrfs.img
    mount -o loop /var/tmp/btrfs.img /srv
    cd /srv || exit
    mkdir deep
    btrfs -q subvolume create deep/one
    mkdir -p deep/one/from/moved deep/one/to
    echo 1 | tee deep/one/file >deep/one/from/moved/inside
    btrfs -q subvolume snapshot deep/one deep/one/two
    echo 2 >deep/one/two/file
    touch -r deep/one/file deep/one/two/file
    chown -R ada: .
    local differ='! cmp deep/one/file deep/one/two/file && find .'
    HOME=~ada setpriv --reuid ada --regid ada --clear-groups cordon run --rm -- sh -c "$differ"
    cordon run --box b -- sh -c "$differ && mv deep/one/from/moved deep/one/to"
    cordon commit b
    [ "$(cat deep/one/to/moved/inside)" = 1 ]
}

# Runs sshd in a box, and has a client in that box ask it for a terminal.
log_in() {
    ssh-keygen -q -t ed25519 -N '' -f key
    printf '%s\n' "HostKey $PWD/key" "AuthorizedKeysFile $PWD/key.pub" 'ListenAddress 127.0.0.1:2222' 'PidFile none' \
        'UsePAM yes' 'StrictModes no' >config
    cordon run --rm -- sh -c '/usr/sbin/sshd -f $PWD/config -E $PWD/log -o UsePAM=$0
        ssh -tt -i key -p 2222 -o StrictHostKeyChecking=no -o ConnectionAttempts=30 127.0.0.1 tty || cat log >&2' "$1" |
        grep /dev/pts/
}

as_user_sshd_opens_a_terminal() {
    log_in no
}

as_root_sshd_opens_a_terminal() {
    mkdir -p /run/sshd
    log_in yes
}
