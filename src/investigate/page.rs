//! `report -o`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cordon_changes::escape;
use cordon_guard::Alarm;
use cordon_inspect::report::{Brief, Page};
use cordon_sandbox::Home;

use super::Rec;
use crate::draft::Draft;
use crate::failure::say;
use crate::recordings::LimitFlags;

#[derive(clap::Args)]
pub struct PageFlags {
    /// Write one self-contained page of HTML, with the timeline, causes, diffs and connections too
    #[arg(short, long, value_name = "FILE.html", conflicts_with = "json")]
    output: Option<PathBuf>,
    /// Let the page quote source code from this folder [default: the working directory, unless it holds your home]
    #[arg(long, value_name = "DIR", requires = "output")]
    source: Vec<PathBuf>,
}

impl PageFlags {
    /// Writes the page, if one is wanted. It is about one run: that of the last alarm, or else `subject`'s.
    pub fn write(&self, home: &Home, subject: &str, alarms: &[Alarm], limits: LimitFlags) -> Option<Result<()>> {
        let recording = alarms.last().map_or(Some(subject), |alarm| alarm.recording.as_deref());
        let own = Vec::from_iter(alarms.iter().filter(|alarm| alarm.recording.as_deref() == recording).cloned());
        let output = self.output.as_ref()?;
        if own.len() < alarms.len() {
            say(format_args!("{subject} has alarms from earlier runs too; for a page on one, name it as BOX.N"));
        }
        let rec = recording.map(|recording| Rec { recording: recording.into(), limits });
        Some(self.folders().and_then(|folders| {
            let brief = Brief { name: subject, alarms: &own, risks: &crate::review::risks(), source_folders: &folders };
            write(home, rec, brief, output)
        }))
    }

    fn folders(&self) -> Result<Vec<PathBuf>> {
        let real = |folder: &PathBuf| folder.canonicalize().with_context(|| format!("cannot use {}", escape(folder)));
        self.source.iter().map(real).chain(project_folder().filter(|_| self.source.is_empty()).map(Ok)).collect()
    }
}

fn write(home: &Home, rec: Option<Rec>, brief: Brief, output: &Path) -> Result<()> {
    let mut draft = Draft::of(output, home)?;
    let page = match rec {
        Some(rec) => rec.examine(home, |case, name| Page::new(case, &Brief { name, ..brief }))?,
        None => Page::without_recording(&brief),
    };
    page.write(&mut draft.out).with_context(|| format!("cannot write {}", escape(output)))?;
    draft.finish()?;
    let quoted: String = page.quoted.iter().map(|path| format!("\nit quotes this host's {}", escape(path))).collect();
    say(format_args!("wrote {}, which shows command lines and what is in the changed files{quoted}", escape(output)));
    Ok(())
}

/// The working directory, unless it holds all of the user's files.
fn project_folder() -> Option<PathBuf> {
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok()).unwrap_or_else(|| "/".into());
    std::env::current_dir().ok().filter(|folder| !home.starts_with(folder))
}
