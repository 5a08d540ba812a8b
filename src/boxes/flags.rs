//! The options of a run, as flags. They only carry values: `cordon_runtime::spec` checks them against each other.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use cordon_base::{Diagnostic, ErrorKind, Result};
use cordon_confine::quota::Quotas;
use cordon_runtime::RunOptions;
use cordon_runtime::spec::values::{self, Choice};
use cordon_runtime::spec::{Cpu, Dropped, GuardMode, Response, SignalDelivery, policy, profiles};
use cordon_store::{BoxName, BoxOptions, ScreenSize};

use crate::ui::Terminal;

// Not a doc comment: clap would show it as the description of a command that takes these flags.
#[derive(clap::Args)]
pub struct RunFlags {
    /// The box to use [default: a new one]
    #[arg(long = "box", value_name = "NAME")]
    name: Option<BoxName>,
    /// Remove the box afterwards, unless there is an alarm. It must hold no earlier work
    #[arg(long)]
    rm: bool,
    /// Return once the command runs, as the box's service
    #[arg(short, long)]
    detach: bool,
    /// Give the service a terminal, for `cordon attach`
    #[arg(short, long)]
    tty: bool,
    /// Record the run, so that it can be replayed
    #[arg(long)]
    record: bool,
    /// Take every call from outside the process: slower, and out of a hostile program's reach
    #[arg(long)]
    strict: bool,
    /// The processor that the program is shown [default: native]
    #[arg(long, value_name = "KIND", value_parser = choice::<Cpu>())]
    cpu: Option<Cpu>,
    /// Stop the run once its log is this large
    #[arg(long, value_name = "SIZE", value_parser = values::bytes)]
    max_log: Option<u64>,
    /// Save the programs' memory after each TIME of processor time, so that a search can start there [default: 30s
    /// with --guard, and otherwise never; for a machine, each 5m by the clock]
    #[arg(long, value_name = "TIME", value_parser = values::checkpoint_interval)]
    checkpoint_every: Option<Duration>,
    /// Audit the box's memory, and hold its output until an audit has passed [default: sync]
    #[arg(long, value_name = "MODE", value_parser = choice::<GuardMode>())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "sync")]
    guard: Option<GuardMode>,
    /// The longest time between audits [default: 200ms]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    epoch: Option<Duration>,
    /// What to do with the box after an alarm [default: stop]
    #[arg(long, value_name = "RESPONSE", value_parser = choice::<Response>())]
    on_alarm: Option<Response>,
    /// Run N differently laid-out copies in lockstep, and raise an alarm if they disagree
    #[arg(long, value_name = "N", value_parser = values::variants)]
    variants: Option<u8>,
    /// Run these builds in lockstep (repeatable); COMMAND gives the arguments, argv[0] included
    #[arg(long = "variant", value_name = "EXE", value_hint = clap::ValueHint::ExecutablePath)]
    builds: Vec<PathBuf>,
    /// How long a variant may compute while another waits for it [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    window: Option<Duration>,
    /// Where variants take signals [default: sync]
    #[arg(long, value_name = "WHERE", value_parser = choice::<SignalDelivery>())]
    signals: Option<SignalDelivery>,
    /// Replace a guarded service with one that is not
    #[arg(long)]
    no_guard: bool,
    /// Replace a recorded service with one that is not
    #[arg(long)]
    no_record: bool,
    /// Replace a service that runs in variants with one that does not
    #[arg(long)]
    no_variants: bool,
}

impl RunFlags {
    /// Lays these flags and `of_box` over the policy, if there is one.
    pub fn options(self, of_box: BoxFlags) -> Result<RunOptions> {
        of_box.over_policy(RunOptions {
            of_box: BoxOptions::default(),
            name: self.name,
            rm: self.rm,
            detach: self.detach,
            tty: self.tty,
            record: self.record,
            strict: self.strict,
            cpu: self.cpu,
            max_log: self.max_log,
            checkpoint_every: self.checkpoint_every,
            guard: self.guard,
            epoch: self.epoch,
            on_alarm: self.on_alarm,
            variants: self.variants,
            builds: self.builds,
            window: self.window,
            signals: self.signals,
            dropped: Dropped { guard: self.no_guard, record: self.no_record, variants: self.no_variants },
        })
    }
}

fn choice<T: Choice>() -> impl TypedValueParser<Value = T> {
    let words = T::ALL.iter().map(|(word, _, help)| PossibleValue::new(word).help(help));
    PossibleValuesParser::new(words).try_map(|word| T::parse(&word))
}

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Box options (remembered by the box)")]
pub struct BoxFlags {
    /// Take the options for a tool, such as npm or claude (repeatable); `cordon profile` lists them
    #[arg(long, value_name = "NAME", value_parser = values::profile_name)]
    profile: Vec<String>,
    /// Allow outbound network, though never to the host's loopback
    #[arg(long)]
    net: bool,
    /// Allow outbound network to this host, and to no other that is not named
    #[arg(long, value_name = "HOST[:PORT]", value_parser = values::host)]
    allow: Vec<String>,
    /// Publish a port of the box on the host, by default at 127.0.0.1
    #[arg(short, long, value_name = "[ADDR:]HOSTPORT:BOXPORT[/udp]", value_parser = values::port)]
    publish: Vec<String>,
    /// Give the box a placeholder for the variable NAME, and put its value in HTTPS requests to HOST
    #[arg(long, value_name = "NAME@HOST")]
    secret: Vec<String>,
    /// The same, but only if NAME is set
    #[arg(long, value_name = "NAME@HOST")]
    secret_if_set: Vec<String>,
    /// Have localhost:PORT in the box reach that TCP port of the host's loopback
    #[arg(long, value_name = "PORT", value_parser = values::port_number)]
    host_port: Vec<u16>,
    /// Let the box ask your ssh agent to list keys and to sign
    #[arg(long)]
    ssh_agent: bool,
    /// Pass a variable that would be withheld as a credential, or set one
    #[arg(short, long, value_name = "NAME[=VALUE]", value_parser = values::variable)]
    env: Vec<String>,
    /// Make folders or files look empty, as stores of credentials such as ~/.ssh do by default
    #[arg(long, value_name = "PATTERN")]
    hide: Vec<PathBuf>,
    /// Show a folder or file that would be hidden, also one in a hidden folder
    #[arg(long, value_name = "PATH")]
    expose: Vec<PathBuf>,
    /// Keep changes at this path or pattern in the box: never list or commit them
    #[arg(long, value_name = "PATH")]
    discard: Vec<PathBuf>,
    /// Keep seeing this folder as it is now, whatever the host does to it
    #[arg(long, value_name = "PATH")]
    pin: Vec<PathBuf>,
    /// Be uid 0 inside, able to write system folders, with no privilege on the host
    #[arg(long)]
    root: bool,
    /// Let programs make namespaces, for a sandbox of their own
    #[arg(long)]
    nested: bool,
    /// Give the box an X server of its own, shown in a window if there is a desktop
    #[arg(long)]
    display: bool,
    /// The same, with a screen of this size [default: 1280x800]
    #[arg(long, value_name = "WIDTHxHEIGHT")]
    display_size: Option<ScreenSize>,
    /// Limit memory, as in 128M or 1.5G
    #[arg(long, value_name = "SIZE", value_parser = values::bytes)]
    memory: Option<u64>,
    /// Limit processor time to that of N processors
    #[arg(long, value_name = "N", value_parser = values::cpus)]
    cpus: Option<f64>,
    /// Run at this priority, from -20 (highest) to 19
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = values::nice)]
    nice: Option<i32>,
    /// Limit the number of processes and threads
    #[arg(long, value_name = "N", value_parser = values::pids)]
    pids: Option<u32>,
    /// Limit the size of the box's changes
    #[arg(long, value_name = "SIZE", value_parser = values::bytes)]
    disk: Option<u64>,
    /// Read options from a TOML file; flags win
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
}

impl BoxFlags {
    /// Returns the checked options of a box that is to be made.
    pub fn compile(self) -> Result<BoxOptions> {
        profiles::apply(self.over_policy(RunOptions::default())?)?.compile_for_box(&Terminal)
    }

    /// The same for runs that are yet to come, each of which applies the profiles in its own directory.
    pub fn compile_for_later(self) -> Result<BoxOptions> {
        let options = self.over_policy(RunOptions::default())?;
        options.of_box.profile.iter().try_for_each(|name| profiles::Profile::find(name).map(drop))?;
        options.compile_for_box(&Terminal)
    }

    fn over_policy(self, others: RunOptions) -> Result<RunOptions> {
        let of_box = BoxOptions {
            profile: self.profile,
            net: self.net,
            allow: self.allow,
            publish: self.publish,
            secret: secrets("--secret", &self.secret)?,
            secret_if_set: secrets("--secret-if-set", &self.secret_if_set)?,
            host_port: self.host_port.into_iter().collect(),
            ssh_agent: self.ssh_agent,
            env: self.env.into_iter().collect(),
            hide: self.hide.into_iter().collect(),
            expose: self.expose.into_iter().collect(),
            discard: self.discard.into_iter().collect(),
            pin: self.pin.into_iter().collect(),
            root: self.root,
            nested: self.nested,
            display: self.display,
            display_size: self.display_size,
            quotas: Quotas { memory: self.memory, cpus: self.cpus, nice: self.nice, pids: self.pids, disk: self.disk },
            ..BoxOptions::default()
        };
        let policy = self.policy.as_deref().map(policy::load).transpose()?;
        policy.unwrap_or_default().overridden_by(RunOptions { of_box, ..others })
    }
}

/// clap would quote a bad value, which may be the key itself.
fn secrets(flag: &str, texts: &[String]) -> Result<BTreeSet<String>> {
    let bad = |remedy| Diagnostic::new(format_args!("bad value for {flag}"), remedy).of_kind(ErrorKind::Usage);
    texts.iter().map(|text| values::secret(text).map_err(bad)).collect()
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use super::*;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        run: RunFlags,
        #[command(flatten)]
        of_box: BoxFlags,
    }

    fn options(flag: &str) -> RunOptions {
        let Flags { run, of_box } = Flags::try_parse_from(["run", flag]).unwrap();
        run.options(of_box).unwrap()
    }

    #[test]
    fn every_flag_is_a_policy_key_that_means_the_same() {
        let scratch = tempfile::tempdir().unwrap();
        let file = scratch.path().join("policy.toml");
        for flag in Flags::command().get_arguments().filter(|flag| flag.get_id() != "policy") {
            let name = flag.get_long().unwrap();
            let choice = flag.get_possible_values().pop();
            let value = match flag.get_value_names().unwrap()[0].as_str() {
                _ if !flag.get_action().takes_values() => None,
                _ if choice.is_some() => choice.as_ref().map(PossibleValue::get_name),
                "N" | "SIZE" | "NAME" | "PORT" => Some("3"),
                "NAME@HOST" => Some("KEY@example.org"),
                "TIME" => Some("2s"),
                "EXE" | "PATH" | "PATTERN" => Some("/a/b"),
                "WIDTHxHEIGHT" => Some("640x480"),
                _ if name == "publish" => Some("8080:80"),
                _ => Some("example.org"),
            };
            let key = if name == "guard" { "guard.mode" } else { name };
            std::fs::write(&file, format!("{key} = {}", value.map_or("true".into(), |it| format!("{it:?}")))).unwrap();

            let by_flag = options(&format!("--{name}{}", value.map(|it| format!("={it}")).unwrap_or_default()));
            assert_ne!(by_flag, RunOptions::default(), "--{name} has no effect");
            assert_eq!(options(&format!("--policy={}", file.display())), by_flag, "{name}");
        }
    }
}
