//! Whom the host trusts, and having a box's programs trust the proxy besides.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use cordon_base::{Diagnostic, Result};
use cordon_sys::command::CommandSpec;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rustls_native_certs::{load_certs_from_paths, load_native_certs};

const BUNDLE: &str = "/run/cordon/certificates.pem";
const JAVA_STORE: &str = "/run/cordon/certificates.jks";
/// The JDK's own password for its store.
const JAVA_PASSWORD: &str = "changeit";

/// Each names a file of trusted certificates. The first serves OpenSSL, Python, Go and most programs in Rust.
const VARIABLES: [&str; 11] = [
    "SSL_CERT_FILE",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NIX_SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
];

/// Where distributions keep their bundles.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
    "/etc/ssl/certs/ca-certificates.crt",
];

/// Certificates, each in DER.
pub struct Trust {
    /// Those against which servers are checked.
    pub(crate) roots: BTreeSet<Vec<u8>>,
    /// Those that the caller's variables give to single programs, which go on trusting them in the box.
    extra: BTreeSet<Vec<u8>>,
}

impl Trust {
    /// Reads what `SSL_CERT_FILE` and `SSL_CERT_DIR` name, or else the system's store.
    pub fn of_host() -> Result<Self> {
        let found = load_native_certs();
        if found.certs.is_empty() {
            let why = found.errors.first().map_or_else(|| "there are none".into(), ToString::to_string);
            return Err(Diagnostic::new(
                format_args!("cannot read the certificates that this host trusts: {why}"),
                "install them, as with `apt install ca-certificates`, or correct SSL_CERT_FILE",
            ));
        }
        // A file that cannot be read adds nothing, here as for the program itself.
        let files = BTreeSet::from_iter(VARIABLES[1..].iter().filter_map(std::env::var_os));
        let extra = files.iter().flat_map(|file| load_certs_from_paths(Some(file.as_ref()), None).certs);
        Ok(Self {
            roots: found.certs.iter().map(|it| it.to_vec()).collect(),
            extra: extra.map(|it| it.to_vec()).collect(),
        })
    }

    /// The files to put in the box's `/run`, so that it trusts `authority` as well.
    pub fn own_files(&self, authority: &[u8]) -> [(&'static Path, Vec<u8>); 2] {
        let all = Vec::from_iter(self.roots.union(&self.extra).map(Vec::as_slice).chain([authority]));
        [(BUNDLE.as_ref(), all.iter().flat_map(|it| pem(it)).collect()), (JAVA_STORE.as_ref(), java_store(&all))]
    }

    /// The files to show in place of the host's, for programs that heed no variable or are started with none.
    pub fn system_files(authority: &[u8]) -> Vec<(PathBuf, Vec<u8>)> {
        let present = BTreeSet::from_iter(SYSTEM_BUNDLES.iter().filter_map(|path| fs::canonicalize(path).ok()));
        let extended =
            |path: PathBuf| fs::read(&path).ok().map(|own| (path, [own, vec![b'\n'], pem(authority)].concat()));
        present.into_iter().filter_map(extended).collect()
    }

    /// Points a command to [`Self::own_files`].
    pub fn set_variables(command: &mut CommandSpec) {
        for name in VARIABLES {
            command.set(name.as_ref(), BUNDLE.as_ref());
        }
        let mut options = command
            .variable("JAVA_TOOL_OPTIONS")
            .map_or_else(OsString::new, |old| [old, " ".as_ref()].into_iter().collect());
        options.push(format!("-Djavax.net.ssl.trustStore={JAVA_STORE}"));
        command.set("JAVA_TOOL_OPTIONS".as_ref(), &options);
    }
}

fn pem(certificate: &[u8]) -> Vec<u8> {
    let lines = String::from_iter(certificate.chunks(48).map(|line| STANDARD.encode(line) + "\n"));
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n").into()
}

/// Makes a store in version 2 of the format JKS, which every JDK reads without its password.
fn java_store(certificates: &[&[u8]]) -> Vec<u8> {
    const MAGIC: u32 = 0xfeed_feed;
    const TRUSTED_CERTIFICATE: u32 = 2;
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut store = [MAGIC, 2, certificates.len() as u32].map(u32::to_be_bytes).concat();
    for (index, certificate) in certificates.iter().enumerate() {
        let (alias, date, length) = (text(&index.to_string()), [0; 8], (certificate.len() as u32).to_be_bytes());
        store.extend(
            [&TRUSTED_CERTIFICATE.to_be_bytes()[..], &alias, &date, &text("X.509"), &length, certificate].concat(),
        );
    }
    let password = Vec::from_iter(JAVA_PASSWORD.encode_utf16().flat_map(u16::to_be_bytes));
    let seal = digest(&SHA1_FOR_LEGACY_USE_ONLY, &[&password[..], b"Mighty Aphrodite", &store].concat());
    store.extend(seal.as_ref());
    store
}
