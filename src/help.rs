//! The examples in `--help`, and the manual pages that are made from it.

use std::path::Path;

use anyhow::{Context, Result};
use clap::Command;

/// For each command that has any.
const EXAMPLES: &[(&str, &str)] = &[
    (
        "cordon",
        "  cordon run --box try --record -- sh ./install.sh    # nothing outside the box changes
  cordon diff try                                     # what it changed, and what is risky
  cordon commit try                                   # keep the changes, or: cordon rm try",
    ),
    (
        "run",
        "  cordon run --box try -- sh ./install.sh
  cordon run --box build --profile pip -- pip install .
  cordon run --box fix --profile claude --profile npm --record -- claude
  cordon run --box web --guard --record --detach -p 8080:80 -- ./server
  cordon run --rm --variants 2 -- ./parser upload.bin",
    ),
    ("shell", "  cordon shell try\n  cordon shell try.1 --at 1500"),
    ("profile", "  cordon profile\n  cordon profile npm >~/.config/cordon/profiles/npm.toml    # to change it"),
    ("rm", "  cordon rm try      # the box\n  cordon rm try.1    # its first recording"),
    ("create", "  cordon create work --root --memory 2G\n  cordon create guest --machine --copy ./server:/opt/"),
    ("allow", "  cordon allow build registry.npmjs.org:443 github.com"),
    ("snapshot", "  cordon snapshot fix turn-1\n  cordon snapshot guest before-upgrade\n  cordon snapshot guest"),
    ("restore", "  cordon restore fix turn-1\n  cordon restore guest before-upgrade"),
    ("diff", "  cordon diff try\n  cordon diff try --patch ~/.bashrc"),
    (
        "commit",
        "  cordon commit try\n  cordon commit try src/ Cargo.toml\n  cordon commit try --merge --dry-run\n  cordon commit fix --branch fix",
    ),
    ("undo", "  cordon undo\n  cordon undo try"),
    ("wrap", "  cordon wrap npm --profile npm\n  cordon wrap npm --remove"),
    ("replay", "  cordon replay try\n  cordon replay ./run.cordon --realtime"),
    ("verify", "  cordon verify try.1"),
    ("export", "  cordon export try run.cordon\n  cordon export --compact client server talk.cordon"),
    ("timeline", "  cordon timeline web\n  cordon timeline web --kind exec --since 10m"),
    ("why", "  cordon why web /etc/cron.d/job\n  cordon why web --peer 203.0.113.7 --forward"),
    ("files", "  cordon files web --at 1500 --to then/"),
    ("pcap", "  cordon pcap web -o traffic.pcapng"),
    ("report", "  cordon report web\n  cordon report web -o report.html"),
    ("screenshot", "  cordon screenshot try -o now.png\n  cordon screenshot try.1 --at 5956 -o then.png"),
    ("debug", "  cordon debug try\n  cordon debug web --at 1500 -- -ex backtrace"),
    ("completions", "  cordon completions bash >~/.local/share/bash-completion/completions/cordon"),
];

pub fn with_examples(command: Command) -> Command {
    let command = command.mut_subcommands(with_examples);
    let Some((_, examples)) = EXAMPLES.iter().find(|(name, _)| *name == command.get_name()) else { return command };
    let heading = command.get_styles().get_header();
    let text = format!("{heading}Examples:{heading:#}\n{examples}");
    command.after_help(text)
}

/// Writes `cordon.1`, and a page for each command.
pub fn write_manual(command: Command, directory: &Path) -> Result<()> {
    let written = std::fs::create_dir_all(directory).and_then(|()| clap_mangen::generate_to(command, directory));
    written.with_context(|| format!("cannot write manual pages in {directory:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The words of a shell command, up to where the shell would take over.
    fn words(line: &str) -> Vec<&str> {
        Vec::from_iter(line.split_whitespace().take_while(|word| !word.starts_with(['#', '>', '|', '&'])))
    }

    #[test]
    fn every_example_is_accepted() {
        for (name, examples) in EXAMPLES {
            for line in examples.lines() {
                let matches = crate::command().try_get_matches_from(words(line));
                let matches = matches.unwrap_or_else(|error| panic!("{line}\n{error}"));
                assert!(*name == "cordon" || matches.subcommand_name() == Some(name), "{line}");
            }
        }
    }

    /// Commands in running text have placeholders, and so cannot be run or even parsed.
    #[test]
    fn the_docs_name_only_commands_and_flags_that_exist() {
        let (project, mut cordon) = (Path::new(env!("CARGO_MANIFEST_DIR")), crate::command());
        cordon.build();
        let pages = project.join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
        for page in pages.chain([project.join("README.md")]).filter(|page| page.extension().unwrap() == "md") {
            let text = std::fs::read_to_string(&page).unwrap();
            // Within a fence, this gives the whole block.
            for line in text.split('`').skip(1).step_by(2).flat_map(str::lines) {
                let Some(line) = line.trim_start_matches("$ ").strip_prefix("cordon ") else { continue };
                let words = words(line);
                let command = cordon.find_subcommand(words[0]).unwrap_or_else(|| panic!("{page:?}: cordon {line}"));
                let flags = words.iter().take_while(|word| word.trim_start_matches('[') != "--");
                for flag in flags.filter_map(|word| word.trim_matches(['[', ']']).strip_prefix("--")) {
                    let flag = flag.split(['=', '[']).next();
                    assert!(command.get_arguments().any(|it| it.get_long() == flag), "{page:?}: cordon {line}");
                }
            }
        }
    }
}
