# The guard and lockstep.
#
# The search for a culprit is left out. It single-steps over a write that a watchpoint covers, for which QEMU 10's emulator
# raises two debug exceptions. The second overwrites the frame of the first, and the guest's kernel loops for ever.

as_user_a_sound_program_raises_no_alarm() {
    install -m 644 /usr/bin/sort .
    for tracer in --guard '--guard --record'; do
        # shellcheck disable=SC2086
        [ "$(cordon run --rm $tracer -- sh -c 'chmod +x sort; seq 3 | ./sort -r | head -n 1')" = 3 ]
    done
}

as_user_an_overflow_is_caught() {
    for tracer in --guard '--guard --record'; do
        # shellcheck disable=SC2086
        exits 120 cordon run $tracer -- misuse overflow 24 2>said
        grep 'overflow of' said
    done
}

as_user_variants_agree() {
    [ "$(cordon run --rm --variants 2 -- sh -c 'seq 3 | sort -r | head -n 1')" = 3 ]
}
