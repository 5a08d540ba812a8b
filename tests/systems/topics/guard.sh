# The guard, and the search for a culprit, which needs watchpoints.

as_user_a_sound_program_raises_no_alarm() {
    install -m 644 /usr/bin/sort .
    for tracer in --guard '--guard --record'; do
        # shellcheck disable=SC2086
        [ "$(cordon run --rm $tracer -- sh -c 'chmod +x sort; seq 3 | ./sort -r | head -n 1')" = 3 ]
    done
}

as_user_an_overflow_is_caught() {
    exits 120 cordon run --box b --guard -- misuse overflow 24 2>said
    grep 'overflow of' said
}

as_user_the_culprit_is_found() {
    exits 120 cordon run --box c --guard --record -- misuse overflow 24
    cordon report c --json | tee report | grep '"culprit": *{'
}

as_user_variants_agree() {
    [ "$(cordon run --rm --variants 2 -- sh -c 'seq 3 | sort -r | head -n 1')" = 3 ]
}
