# The compiler, with LLVM's threads, and the linker.
main() {
    echo 'fn main() { println!("{:?}", (0..9).collect::<std::collections::HashSet<_>>()) }' >set.rs
    "$SYSROOT/bin/rustc" -O -C codegen-units=4 set.rs
    ./set
}
