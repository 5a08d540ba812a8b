//! Which of the caller's variables a command gets.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsStr;

use cordon_base::{Diagnostic, escape};
use cordon_sandbox::{BoxOptions, Job, Removal};
use cordon_secrets::is_credential;

/// `options` as a box may store them: of a credential, only the name.
pub fn without_credentials(mut options: BoxOptions) -> BoxOptions {
    let stored = |variable: &String| match variable.split_once('=') {
        Some((name, value)) if is_credential(name.as_ref(), value.as_ref()) => name.to_owned(),
        _ => variable.clone(),
    };
    options.env = options.env.iter().map(stored).collect();
    options
}

/// Takes each credential out of `job`, which has this process's variables, unless it is among those `asked` for.
/// Returns what to tell the user.
pub fn withhold(job: &mut Job, asked: &BTreeSet<String>) -> Option<String> {
    let is_asked = |name: &OsStr| asked.iter().any(|variable| variable.split('=').next() == name.to_str());
    let mut withheld = BTreeSet::new();
    for (name, _) in env::vars_os().filter(|(name, value)| is_credential(name, value) && !is_asked(name)) {
        job.launch.unset(&name);
        withheld.insert(escape(&name).to_string());
    }
    for variable in asked {
        let (name, set) =
            variable.split_once('=').map_or((&**variable, None), |(name, value)| (name, Some(value.into())));
        let Some(value) = set.or_else(|| env::var_os(name)) else { continue };
        job.launch.set(name.as_ref(), &value);
        job.credentials.extend(is_credential(name.as_ref(), &value).then(|| name.to_owned()));
    }
    let names = Vec::from_iter(withheld).join(", ");
    (!names.is_empty()).then(|| format!("withheld {names} as secret; pass one with --env NAME"))
}

/// A stored service, ready to start again: its credentials come from this process, and its box outlives it.
pub fn revive(stored: Job) -> Result<Job, Diagnostic> {
    let mut service = Job { removal: Removal::Never, ..stored };
    for name in &service.credentials {
        let cause = format_args!("the service needs the variable {name}, whose value is a secret and was not stored");
        let value = env::var_os(name).ok_or_else(|| Diagnostic::new(cause, "set it for this command"))?;
        service.launch.set(name.as_ref(), &value);
    }
    Ok(service)
}
