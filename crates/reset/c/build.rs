//! Names the shared library, and keeps it loaded: a watch's thread may outlive a `dlclose`.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libcordon_reset.so.0,-z,nodelete");
}
