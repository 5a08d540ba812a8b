//! What credentials are called, and what they look like. Words are in lower case.

/// A word that ends in one of these names a secret, as in `PGPASSWORD` and `_authToken`.
#[rustfmt::skip]
pub const SECRET_ENDINGS: &[&str] = &[
    "accesskey", "accountkey", "apikey", "appkey", "authkey", "authorization", "credential", "credentials", "licensekey",
    "masterkey", "mnemonic", "passcode", "passphrase", "passwd", "password", "passwords", "presharedkey", "privatekey",
    "privkey", "secret", "secretkey", "secrets", "signingkey", "sshpass", "storepass", "keypass", "dbpass", "requirepass",
    "masterauth", "token",
];

/// These name a secret only as whole words of a longer name: `MYSQL_PWD`, but not `PWD` or `KEYMAP`.
pub const SECRET_WORDS: &[&str] = &[
    "auth", "bearer", "cookie", "creds", "hmac", "jwt", "key", "keys", "otp", "pass", "pat", "pepper", "pin", "psk",
    "pw", "pwd", "salt", "tokens", "totp", "webhook",
];

/// Those of [`SECRET_WORDS`] that are also the names of tools and subjects, and so count only at the end of a name.
pub const ONLY_LAST: &[&str] = &["auth", "cookie", "hmac", "jwt", "keys", "otp", "pin", "pwd", "salt", "tokens"];

/// Those of [`SECRET_WORDS`] that need no other word.
pub const ALSO_ALONE: &[&str] = &["auth", "bearer", "cookie", "creds", "jwt", "pass", "pat", "psk"];

/// Two words that name a secret together.
#[rustfmt::skip]
pub const SECRET_PAIRS: &[(&str, &str)] = &[
    ("auth", "config"), ("auth", "header"), ("auth", "ident"), ("bw", "session"), ("fastlane", "session"), ("op", "session"),
    ("recovery", "phrase"), ("seed", "phrase"), ("access", "signature"), ("webhook", "url"),
];

/// Before `key` and its like, these say that it unlocks nothing.
#[rustfmt::skip]
pub const HARMLESS_BEFORE: &[&str] = &[
    "bind", "cache", "default", "escape", "foreign", "hot", "idempotency", "lookup", "max", "meta", "min",
    "no", "num", "object", "partition", "prefix", "project", "pub", "public", "publishable", "range", "routing", "row",
    "shard", "shortcut", "skip", "sort", "toggle", "use", "websocket",
];

/// At the end of a name, these say that the value is about a secret: where it is, or how it is used.
#[rustfmt::skip]
pub const ABOUT_A_SECRET: &[&str] = &[
    "age", "agent", "algorithm", "arn", "audience", "backend", "bindings", "bits", "cache", "cmd", "command", "count", "dir",
    "directory", "disabled", "domain", "email", "enabled", "encoding", "endpoint", "env", "expiration", "expires", "expiry",
    "fd", "field", "file", "filename", "files", "fingerprint", "folder", "format", "helper", "home", "host", "issuer",
    "len", "length", "lifetime", "limit", "location", "method", "mode", "mount", "name", "namespace", "opts", "path",
    "policy", "port", "prefix", "program", "prompt", "provider", "region", "required", "scope", "scopes", "server", "size",
    "sock", "socket", "source", "storage", "store", "timeout", "ttl", "type", "uri", "url", "user", "username", "var",
    "version",
];

/// These say that a value which looks random is no secret.
pub const PUBLIC_WORDS: &[&str] = &[
    "checksum",
    "digest",
    "fingerprint",
    "hash",
    "id",
    "integrity",
    "pub",
    "pubkey",
    "public",
    "sha",
    "sha256",
    "sha512",
];

/// Values that switch something, whatever their name.
pub const SWITCHES: &[&str] = &[
    "0",
    "1",
    "auto",
    "disabled",
    "enabled",
    "false",
    "nil",
    "no",
    "none",
    "null",
    "off",
    "on",
    "true",
    "undefined",
    "yes",
];

/// What stands before the credential in an HTTP header.
pub const SCHEMES: &[&str] = &["basic ", "bearer ", "bot ", "digest ", "negotiate ", "ntlm ", "token "];

/// How the paths end of files that hold nothing but secrets.
pub const SECRET_FILES: &[&str] =
    &["pgpass", "netrc", "htpasswd", "/shadow", "/gshadow", ".key", ".secret", ".token", ".pass", ".password", ".psk"];

/// Parameters that sign a URL.
pub const URL_PARAMETERS: &[&str] = &["key", "sig", "signature", "x-amz-signature", "x-goog-signature"];

/// A program or file, and what comes just before a password later in the same line.
#[rustfmt::skip]
pub const PASSWORD_AFTER: &[(&str, &str)] = &[
    ("mysql", " -p"), ("mariadb", " -p"), ("sshpass", " -p"), ("login", " -p "), ("mongo", " -p "), ("redis-cli", " -a "),
    ("curl", " -u "), ("curl", " --user "), ("openssl", " pass:"), ("login ", " password "), ("requirepass", " "),
    ("masterauth", " "), ("IDENTIFIED", " BY "), ("USER ", " PASSWORD "), ("ROLE ", " PASSWORD "),
];

/// A token that its issuer marks: the mark, the least length of the rest, and what that holds besides letters and digits.
#[rustfmt::skip]
pub const TOKENS: &[(&str, usize, &str)] = &[
    // Code hosts and CI
    ("ghp_", 20, ""), ("gho_", 20, ""), ("ghu_", 20, ""), ("ghs_", 20, "_.-"), ("ghr_", 20, ""), ("github_pat_", 22, "_"),
    ("glpat-", 20, "_-."), ("gldt-", 20, "_-"), ("glrt-", 20, "_-."), ("glptt-", 20, "_-"), ("glcbt-", 20, "_-"),
    ("gloas-", 20, "_-"), ("GR1348941", 20, "_-"), ("ATATT3", 30, "_-="), ("ATBB", 28, ""), ("bkua_", 30, ""),
    ("CCIPAT_", 30, "_"), ("sqp_", 40, ""), ("squ_", 40, ""), ("sqa_", 40, ""), ("sgp_", 40, "_"),
    // Package registries
    ("npm_", 30, ""), ("pypi-Ag", 30, "_-"), ("rubygems_", 40, ""), ("dckr_pat_", 20, "_-"), ("dckr_oat_", 20, "_-"),
    ("AKCp", 60, ""), ("cmVmdGtu", 50, ""), ("CLOJARS_", 50, ""), ("oy2", 43, ""),
    // Models
    ("sk-", 20, "_-"), ("hf_", 30, ""), ("gsk_", 40, ""), ("xai-", 40, ""), ("pplx-", 40, ""), ("r8_", 35, ""),
    ("nvapi-", 40, "_-"), ("lsv2_", 30, "_"), ("pcsk_", 40, "_"), ("tvly-", 30, "-"),
    // Clouds
    ("AKIA", 16, ""), ("ASIA", 16, ""), ("ABSK", 100, "+/="), ("AIza", 30, "_-"), ("ya29.", 20, "_-."), ("GOCSPX-", 20, "_-"),
    ("1//0", 40, "_-"), ("LTAI", 16, ""), ("dop_v1_", 40, ""), ("doo_v1_", 40, ""), ("dor_v1_", 40, ""), ("dapi", 32, ""),
    ("HRKU-", 30, "_-"), ("fo1_", 40, "_-"), ("fm2_", 40, "+/="), ("nfp_", 30, ""), ("sbp_", 40, ""), ("sb_secret_", 20, "_-"),
    ("pscale_", 30, "_-."), ("pul-", 40, ""), (".atlasv1.", 40, "_-="), ("tskey-", 20, "-"),
    // Vaults and keys
    ("hvs.", 24, "_-"), ("hvb.", 24, "_-"), ("dp.pt.", 40, ""), ("dp.st.", 40, "._-"), ("ops_eyJ", 40, "+/=_-"),
    ("AGE-SECRET-KEY-1", 50, ""), ("xprv", 100, ""),
    // A private key in PEM, in base64 once more, as Kubernetes and CI settings hold it
    ("LS0tLS1CRUdJTiBSU0EgUFJJVkFURS", 20, "+/="), ("LS0tLS1CRUdJTiBQUklWQVRF", 20, "+/="),
    ("LS0tLS1CRUdJTiBFQyBQUklWQVRF", 20, "+/="), ("LS0tLS1CRUdJTiBPUEVOU1NIIFBSSVZBVE", 20, "+/="),
    // Hashes of passwords
    ("$1$", 24, "./$"), ("$5$", 40, "./$="), ("$6$", 40, "./$="), ("$y$", 40, "./$"), ("$2a$", 50, "./$"), ("$2b$", 50, "./$"),
    ("$2y$", 50, "./$"), ("$apr1$", 24, "./$"), ("$argon2", 40, "+/$=,"),
    // Payment, mail, chat and monitoring
    ("sk_live_", 16, ""), ("sk_test_", 16, ""), ("rk_live_", 16, ""), ("rk_test_", 16, ""), ("whsec_", 24, "+/="),
    ("sq0atp-", 22, "_-"), ("sq0csp-", 40, "_-"), ("shpat_", 32, ""), ("shpss_", 32, ""), ("shpca_", 32, ""), ("shppa_", 32, ""),
    ("SG.", 60, "_-."), ("xkeysib-", 60, "-"), ("xoxa-", 10, "-"), ("xoxb-", 10, "-"), ("xoxc-", 10, "-"), ("xoxe-", 10, "-"),
    ("xoxp-", 10, "-"), ("xoxr-", 10, "-"), ("xoxs-", 10, "-"), ("xapp-", 20, "-"), ("lin_api_", 30, ""), ("ntn_", 40, ""),
    ("figd_", 30, "_-"), ("PMAK-", 50, "-"), ("NRAK-", 27, ""), ("glsa_", 32, "_"), ("glc_", 32, "+/="), ("sntrys_", 40, "+/=_"),
    ("sntryu_", 40, ""),
    // URLs that let whoever knows them post
    ("hooks.slack.com/", 20, "/"), ("discord.com/api/webhooks/", 20, "/_-"), ("discordapp.com/api/webhooks/", 20, "/_-"),
    ("webhook.office.com/", 20, "/@_-"), ("outlook.office.com/webhook/", 20, "/@_-"), ("hooks.zapier.com/", 16, "/"),
    ("api.telegram.org/bot", 30, ":_-"),
];
