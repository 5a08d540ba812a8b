//! A box's options, spelt as the command line takes them.

use std::ffi::{OsStr, OsString};

use cordon_store::BoxOptions;

/// The flags that give these options. The guard's rules have none.
pub fn as_flags(options: &BoxOptions) -> Vec<OsString> {
    let BoxOptions {
        profile,
        net,
        allow,
        publish,
        secret,
        secret_if_set,
        host_port,
        ssh_agent,
        env,
        hide,
        expose,
        discard,
        pin,
        root,
        nested,
        display,
        display_size,
        machine: _,
        quotas,
        guard: _,
    } = options;
    let switches =
        [(net, "--net"), (ssh_agent, "--ssh-agent"), (root, "--root"), (nested, "--nested"), (display, "--display")]
            .into_iter()
            .filter(|(on, _)| **on)
            .map(|(_, flag)| flag.to_owned());
    let limits = [
        display_size.map(|size| format!("--display-size={size}")),
        quotas.memory.map(|bytes| format!("--memory={bytes}")),
        quotas.cpus.map(|cpus| format!("--cpus={cpus}")),
        quotas.nice.map(|nice| format!("--nice={nice}")),
        quotas.pids.map(|pids| format!("--pids={pids}")),
        quotas.disk.map(|bytes| format!("--disk={bytes}")),
    ];
    let texts = switches
        .chain(profile.iter().map(|name| format!("--profile={name}")))
        .chain(allow.iter().map(|host| format!("--allow={host}")))
        .chain(publish.iter().map(|port| format!("--publish={port}")))
        .chain(secret.iter().map(|secret| format!("--secret={secret}")))
        .chain(secret_if_set.iter().map(|secret| format!("--secret-if-set={secret}")))
        .chain(host_port.iter().map(|port| format!("--host-port={port}")))
        .chain(env.iter().map(|variable| format!("--env={variable}")))
        .chain(limits.into_iter().flatten());
    let paths = [("--hide=", hide), ("--expose=", expose), ("--discard=", discard), ("--pin=", pin)];
    let paths = paths.into_iter().flat_map(|(flag, paths)| paths.iter().map(move |path| joined(flag, path)));
    texts.map(OsString::from).chain(paths).collect()
}

fn joined(flag: &str, value: impl AsRef<OsStr>) -> OsString {
    [flag.as_ref(), value.as_ref()].into_iter().collect()
}
