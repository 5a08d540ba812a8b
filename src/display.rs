//! `screenshot`.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cordon_base::{Diagnostic, ErrorKind, escape};
use cordon_display::{FRAME_FILE, Frame};
use cordon_store::{BoxName, Home, State};
use cordon_supervisor::Client;

use crate::draft::Draft;
use crate::investigate::Rec;
use crate::recordings::LimitFlags;

#[derive(clap::Args)]
pub struct Args {
    /// A running box or, with --at, a recording
    #[arg(value_name = "NAME|REC")]
    name: String,
    /// The screen as it was once this event was over
    #[arg(long, value_name = "EVENT")]
    at: Option<u64>,
    /// The PNG file to write, or - for standard output
    #[arg(short, long, value_name = "FILE.png")]
    output: PathBuf,
    #[command(flatten)]
    limits: LimitFlags,
}

pub fn screenshot(home: &Home, Args { name, at, output, limits }: &Args) -> Result<()> {
    let mut draft = Draft::of(output, home)?;
    ensure!(
        !draft.out.get_ref().is_terminal(),
        Diagnostic::new("a picture would garble the terminal", "give -o a file")
    );
    let frame = match *at {
        Some(at) => replayed(home, &Rec { recording: name.clone(), limits: *limits }, at)?,
        None => live(home, &name.parse().map_err(|error| Diagnostic::new(error, GIVE_AT).of_kind(ErrorKind::Usage))?)?,
    };
    frame.write_png(&mut draft.out).with_context(|| format!("cannot write {}", escape(output)))?;
    draft.finish()
}

const SERVER_STARTS_WITHIN: Duration = Duration::from_secs(10);
const GIVE_AT: &str = "for the screen of a recording, give --at EVENT";

fn live(home: &Home, name: &BoxName) -> Result<Frame> {
    let stored = home.open_box(name)?;
    let refusal = |why, remedy| Diagnostic::new(format_args!("box \"{name}\" {why}"), remedy);
    ensure!(stored.options().display, refusal("has no display", "run it with --display"));
    ensure!(stored.state() != State::Stopped, refusal("is stopped", GIVE_AT));
    let deadline = Instant::now() + SERVER_STARTS_WITHIN;
    loop {
        let frame = match Client::connect(&stored)?.open_file(FRAME_FILE.as_ref()) {
            Ok(file) => Frame::read(file).map_err(Into::into),
            Err(error) => Err(Diagnostic::new(error, "its X server starts with its first command").into()),
        };
        if frame.is_ok() || Instant::now() > deadline {
            return frame;
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

fn replayed(home: &Home, rec: &Rec, at: u64) -> Result<Frame> {
    let file = rec.examine(home, |replayer| {
        replayer.files(Some(at))?.read(replayer.investigation(), FRAME_FILE.as_ref(), Frame::MAX_BYTES)
    })?;
    let frame = file.and_then(|bytes| Frame::read(&bytes[..]).ok());
    let remedy = "a run has one only with --display, from its command's exec in `cordon timeline` until its end";
    Ok(frame.ok_or_else(|| {
        Diagnostic::new(format_args!("{} had no screen at event {at}", escape(&rec.recording)), remedy)
    })?)
}
