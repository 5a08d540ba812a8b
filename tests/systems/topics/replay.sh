# The cases of tests/replay, as that describes them, and the witnesses.

replays() {
    local status=0
    timeout 300 "$@" | cat >native || status=$?
    exits $status timeout -k 5 300 cordon run --rm --box b --record -- "$@" >recorded &&
        diff <(grep -a '^= ' native) <(grep -a '^= ' recorded) &&
        timeout 300 cordon replay b 2>&1 >replayed | exits 1 grep contradict &&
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

as_user_the_witnesses_tell_a_liar_from_an_honest_program() {
    echo 'the true secret' >secret
    for lie in 'read 1' 'write loot remove' 'swap new'; do
        # shellcheck disable=SC2086
        cordon run --rm --box b --record -- liar $lie
        exits 121 cordon verify b
    done
    cordon run --rm --box b --record -- sh -c 'cp -a /etc/skel secret /tmp; seq 9999 | sort >>secret; cat secret >copy'
    cordon verify b | grep 'its witnesses saw'
}
