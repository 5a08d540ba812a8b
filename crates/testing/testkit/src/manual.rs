//! Running the commands that a page of the docs shows.

use crate::{Cmd, Scene};

/// The lines of `sh` blocks, and those after a prompt in `console` blocks. A block that does not use cordon is left
/// out.
fn commands(page: &str) -> Vec<&str> {
    let blocks = page.split("```").skip(1).step_by(2).filter_map(|block| match block.split_once('\n')? {
        ("sh", lines) => Some(Vec::from_iter(lines.lines())),
        ("console", lines) => Some(Vec::from_iter(lines.lines().filter_map(|line| line.strip_prefix("$ ")))),
        _ => None,
    });
    blocks.filter(|lines| lines.iter().any(|line| line.starts_with("cordon "))).flatten().collect()
}

impl Scene {
    /// One script of all of a page's commands, each of which must succeed.
    pub fn follow(&self, page: &str) -> Cmd {
        self.host_sh(&format!("PATH={}:$PATH; set -x\n{}", self.top.display(), commands(page).join("\n")))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_commands_are_taken() {
        let page = "```sh\ncc a.c\ncordon ls\n```\n```\ncordon NAME\n```\n```sh\nmake\n```\n```console\n$ cordon gc\nfreed\n```";
        assert_eq!(super::commands(page), ["cc a.c", "cordon ls", "cordon gc"]);
    }
}
