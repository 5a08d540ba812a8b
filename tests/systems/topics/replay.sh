# The cases of tests/replay, as that describes them.

replays() {
    local status=0
    timeout 300 "$@" | cat >native || status=$?
    exits $status timeout -k 5 300 cordon run --rm --box b --record -- "$@" >recorded &&
        diff <(grep -a '^= ' native) <(grep -a '^= ' recorded) &&
        timeout 300 cordon replay b >replayed &&
        cmp recorded replayed
}

as_user_each_case_replays() {
    set +x
    local failed=()
    for case in /opt/kit/cases/*; do
        replays "$case" 2>said || { failed+=("${case##*/}"); echo "${case##*/}:"; tail -n 4 said; }
    done
    [ ${#failed[@]} = 0 ] || { echo "failed: ${failed[*]}"; return 1; }
}

as_user_a_program_that_the_box_has_copied_up_replays() {
    cp /opt/kit/cases/processor_chance /lib64/ld-linux-x86-64.so.2 .
    replays sh -c 'touch processor_chance ld-linux*; ./processor_chance; ./ld-linux* ./processor_chance'
}
