use super::*;

fn judge(variable: &str) -> bool {
    let (name, value) = variable.split_once('=').unwrap();
    is_credential(name.as_ref(), value.as_ref())
}

fn masked(text: &str) -> String {
    let mut text = text.to_owned();
    for secret in find(text.as_bytes()).into_iter().rev() {
        text.replace_range(secret, "#");
    }
    text
}

#[test]
fn credentials_are_known_by_name() {
    let names = "GITHUB_TOKEN AWS_SECRET_ACCESS_KEY AWS_ACCESS_KEY_ID AWS_SESSION_TOKEN OPENAI_API_KEY PGPASSWORD MYSQL_PWD \
        npm_config_//registry.example/:_authToken npm_config__auth SSHPASS DB_PASS BW_SESSION OP_SESSION_me STRIPE_KEY \
        SECRET_KEY_BASE TF_TOKEN_app_terraform_io REDISCLI_AUTH DOCKER_AUTH_CONFIG BORG_PASSPHRASE apiKey GH_PAT API_KEY2 \
        CARGO_REGISTRIES_X_TOKEN POETRY_PYPI_TOKEN_PYPI SLACK_WEBHOOK_URL VAULT_SECRET_ID";
    for name in names.split_whitespace() {
        assert!(judge(&format!("{name}=hunter2")), "{name}");
    }
    assert!(judge("DB_PASSWORD=123456") && judge("AWS_SECRET_ACCESS_KEY=/no+such/file"));
}

#[test]
fn credentials_are_known_by_value() {
    let body = "a1B2c3".repeat(6);
    for value in [
        &format!("ghp_{body}"),
        &format!("sk-ant-api03-{body}"),
        &format!("https://hooks.slack.com/services/T0/B0/{body}"),
        &format!("https://{body}@sentry.example/1"),
        &format!("eyJ{body}.eyJ{body}.{body}"),
        &body,
        "postgres://ada:pw@db/shop",
        "redis://:pw@db",
        "Server=db;Uid=ada;Pwd=pw;",
        "host=db password=pw",
        "-Xmx1g -Ddb.password=pw",
        "Authorization: Basic YTpi",
        r#"{"client_secret": "pw"}"#,
        "-----BEGIN OPENSSH PRIVATE KEY-----\nabc",
    ] {
        assert!(judge(&format!("SETTING={value}")), "{value}");
    }
}

#[test]
fn ordinary_variables_are_not() {
    let variables = "PWD=/srv/x OLDPWD=/srv/y SSH_AUTH_SOCK=/x/agent.1 XAUTHORITY=/x/a GIT_AUTHOR_NAME=Ada KEYMAP=us \
        TOKENIZERS_PARALLELISM=false MAX_TOKENS=4096 TOKEN_BUDGET=4096 DB_PASSWORD_FILE=/x/p GITHUB_TOKEN= \
        LS_COLORS=*passwd=01;31:*.key=00 GOOGLE_APPLICATION_CREDENTIALS=/dev/null PASSWORD_STORE_DIR=/x/p \
        DESKTOP_SESSION=gnome GIT_ASKPASS=helper DATABASE_URL=postgres://ada@db:5432/shop REMOTE=ssh://git@host:22/x \
        GIT_COMMIT=0123456789abcdef0123456789abcdef01234567 DBUS_SESSION_BUS_ADDRESS=unix:path=/run/bus,guid=0a1b \
        BRANCH=task-make-the-thing-work-again CACHE_KEY=linux PATH=/opt/secret:/opt/token:/bin GNOME_KEYRING_CONTROL=/x \
        GIT_CONFIG_KEY_0=user.name AWS_PROFILE=dev PYTHON_KEYRING_BACKEND=a.b npm_config_user_agent=npm/10";
    for variable in variables.split_whitespace() {
        assert!(!judge(variable), "{variable}");
    }
}

#[test]
fn only_the_secret_is_found() {
    for (text, expected) in [
        ("token = abc\ndebug = 1", "token = #\ndebug = 1"),
        ("curl -H 'Authorization: Bearer abc' -u ada:pw x", "curl -H 'Authorization: Bearer #' -u # x"),
        (
            "GET /?a=1&api_key=abc&b=2 HTTP/1.1\r\nCookie: a=b; c=d\r\n",
            "GET /?a=1&api_key=#&b=2 HTTP/1.1\r\nCookie: #\r\n",
        ),
        (r#"{"password": "a \" b", "user": "ada"}"#, r##"{"password": "#", "user": "ada"}"##),
        ("<password>a b</password>", "<password>#</password>"),
        ("mysql -uada -ppw shop; x --token abc", "mysql -uada -p# shop; x --token #"),
        ("machine h login ada password pw", "machine h login ada password #"),
        ("https://ada:p@ss@host/a@b", "https://ada:#@host/a@b"),
        (
            "-----BEGIN PRIVATE KEY-----\nabc\n-----END PRIVATE KEY-----",
            "-----BEGIN PRIVATE KEY-----#-----END PRIVATE KEY-----",
        ),
    ] {
        assert_eq!(masked(text), expected);
    }
    for text in
        ["cat: /etc/passwd: denied", "token=$TOKEN", "if token == other", "mysql -p shop", "Token::new", "key=value"]
    {
        assert_eq!(masked(text), text);
    }
}

#[test]
fn text_may_end_anywhere() {
    let text = br#"a://b:c@d --token "x\" password=\"y\" eyJa.b Bearer z sshpass -p 'q' <token>r Cookie: basic -----BEGIN PRIVATE KEY-----"#;
    for start in 0..text.len() {
        for end in start..=text.len() {
            assert!(
                find(&text[start..end]).iter().all(|secret| secret.start < secret.end && secret.end <= end - start)
            );
        }
    }
}
