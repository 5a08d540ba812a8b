//! The OpenSSL provider, with a page that the test controls.

use crate::{compile, distinct, installed};

const CONFIGURATION: &str = "prefix/share/cordon/openssl.cnf";

#[test]
fn clones_repeat_openssls_bytes_unless_it_has_the_provider() {
    let scene = installed();
    let program = compile(&scene, "openssl_clones.c", "-rdynamic -lcrypto");
    assert_eq!(distinct(&scene.host(&program).run().stdout)[..2], [1, 1]);
    assert_eq!(distinct(&scene.host(&program).env("OPENSSL_CONF", CONFIGURATION).run().stdout), [3; 4]);
}

#[test]
fn openssl_works_with_a_source_and_refuses_without_one() {
    let scene = installed();
    let sh = |page, script| scene.host_sh(script).env("OPENSSL_CONF", CONFIGURATION).env("CORDON_RESET_PAGE", page);
    sh("page", "openssl list -providers -verbose -random-instances").run().shows("reads page").shows("CORDON-DRBG");
    sh("page", "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=a -keyout key | openssl x509 -text")
        .run()
        .shows("RSA");
    assert_eq!(sh("missing", "openssl rand -hex 8").status(1).run().says("resets cannot be detected").stdout, "");
    sh("missing", "openssl list -providers -verbose").run().shows("cannot read the generation from missing");
}
