//! The keys that the gate holds for a box.
//!
//! They come from the environment of whoever starts the box, and stay in the memory of its supervisor and its proxy. So
//! they last through a restart after an alarm, and a command that joins the box needs none.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle};

use cordon_base::{Context, Diagnostic, Result};
use cordon_gate::net::{Prepared, Secret};
use cordon_proxy::{Key, Proxy, Trust};
use cordon_sandbox::{Attach, Attachment};
use cordon_store::BoxOptions;
use cordon_supervisor::Notices;
use cordon_sys::command::CommandSpec;

/// Reads the keys of `secrets` from this process's variables. One whose variable is unset or empty is an error if it
/// `is_needed`, and is otherwise left out.
fn read<'a>(secrets: impl IntoIterator<Item = &'a String>, is_needed: impl Fn(&String) -> bool) -> Result<Vec<Key>> {
    let mut keys = Vec::new();
    for text in secrets {
        let Secret { variable, host } = text.parse().map_err(Diagnostic::from_message)?;
        let key = match std::env::var_os(&variable).filter(|value| !value.is_empty()) {
            Some(value) => Key::new(&variable, &host, &value)?,
            None if !is_needed(text) => continue,
            None => {
                let cause =
                    format_args!("the box needs the variable {variable}, its key for {host}, which is never stored");
                return Err(Diagnostic::new(cause, "set and export it for this command"));
            }
        };
        // A box can read the command line of its first process, which is this one's, and a recording holds the
        // command's.
        if std::env::args_os().any(|word| key.conceal(word.as_bytes()).is_some()) {
            return Err(Diagnostic::new(
                format_args!("the command line holds the value of {variable}, where the box would see it"),
                format_args!(
                    "let a shell in the box expand it, as in sh -c 'curl -H \"Authorization: ${variable}\" ...'"
                ),
            ));
        }
        keys.push(key);
    }
    Ok(keys)
}

/// Takes the keys out of a command that may be stored, or run in a box that is running with other keys or none. `given`
/// are the options of this run, and `all` have those of its box besides.
pub(crate) fn withhold(command: &mut CommandSpec, all: &BoxOptions, given: &BoxOptions) -> Result<()> {
    let keys = read(all.secrets(), |secret| given.secret.contains(secret))?;
    for key in &keys {
        if all.env.iter().any(|variable| key.conceal(variable.as_bytes()).is_some()) {
            let cause = format_args!("`env` holds the value of {}, which the box would store", key.variable());
            return Err(Diagnostic::new(cause, format_args!("write {} there instead", key.placeholder())));
        }
        command.unset(key.variable().as_ref());
    }
    conceal(command, &keys);
    Ok(())
}

/// Puts placeholders in the variables that hold a key within them, such as a URL.
fn conceal(command: &mut CommandSpec, keys: &[Key]) {
    for entry in &mut command.env {
        for key in keys {
            if let Some(concealed) = key.conceal(entry.as_bytes()) {
                *entry = OsString::from_vec(concealed);
            }
        }
    }
}

/// The keys of a box that is being started, of which there is at least one.
pub(crate) struct Keys {
    keys: Vec<Key>,
    trust: Trust,
}

impl Keys {
    pub fn of_caller(options: &BoxOptions) -> Result<Option<Arc<Self>>> {
        let keys = read(options.secrets(), |secret| options.secret.contains(secret))?;
        if keys.is_empty() { Ok(None) } else { Ok(Some(Arc::new(Self { keys, trust: Trust::of_host()? }))) }
    }
}

/// The proxy of one boot.
pub(crate) struct KeyService {
    keys: Arc<Keys>,
    proxy: Arc<Proxy>,
}

impl KeyService {
    /// This process must have one thread, or a fork server.
    pub fn start(keys: &Arc<Keys>) -> Result<Self> {
        Ok(Self { keys: Arc::clone(keys), proxy: Arc::new(Proxy::start(&keys.keys, &keys.trust)?) })
    }

    /// Has `network` lead the keys' hosts to the proxy.
    pub fn intercept(&self, network: Prepared) -> Prepared {
        let (hosts, proxy) =
            (self.keys.keys.iter().map(|key| key.host().to_owned()).collect(), Arc::clone(&self.proxy));
        network.intercepting(hosts, Box::new(move |from_box, to_server| proxy.serve(from_box, to_server)))
    }

    /// The files to show in place of the host's.
    pub fn files(&self) -> Vec<(PathBuf, Vec<u8>)> {
        Trust::system_files(self.proxy.authority())
    }

    /// It must be attached after the network, which delivers the box's last requests as it is detached.
    pub fn attach(self, notices: &Notices) -> Attach {
        let notices = notices.clone();
        Box::new(move |root, _| {
            for (path, content) in self.keys.trust.own_files(self.proxy.authority()) {
                root.create(path, &content).cannot_at("write the box's", path)?;
            }
            let (proxy, (sender, troubles)) = (Arc::clone(&self.proxy), mpsc::channel());
            let listen = move || {
                while let Some(trouble) = proxy.next_trouble() {
                    notices.log(trouble.clone());
                    sender.send(trouble).expect("the receiver outlasts this thread");
                }
            };
            let listener = thread::Builder::new().name("proxy".into()).spawn(listen).cannot("start a thread")?;
            Ok(Box::new(Attached { service: self, listener, troubles }))
        })
    }
}

struct Attached {
    service: KeyService,
    listener: JoinHandle<()>,
    troubles: Receiver<String>,
}

impl Attachment for Attached {
    fn set_variables(&self, command: &mut CommandSpec) {
        let keys = &self.service.keys.keys;
        conceal(command, keys);
        for key in keys {
            command.set(key.variable().as_ref(), key.placeholder().as_ref());
        }
        Trust::set_variables(command);
    }

    fn explain_exit(&mut self, _: u8) -> Vec<String> {
        let death = self.listener.is_finished().then(|| "the proxy for keys has died; start the box again".into());
        self.troubles.try_iter().chain(death).collect()
    }

    fn detach(self: Box<Self>) -> Vec<String> {
        self.service.proxy.end();
        self.listener.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        self.troubles.try_iter().collect()
    }
}
