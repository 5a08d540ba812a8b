//! Taking measurements.

use std::process::Stdio;
use std::time::Instant;

use cordon_testkit::Cmd;

/// One line of the report.
pub struct Figure {
    pub name: String,
    pub unit: &'static str,
    /// What is measured, then its baseline if it has one, then any others to show beside them.
    pub series: Vec<Series>,
    /// The most that the ratio to the baseline may be or, with no baseline, the median itself.
    pub limit: Option<f64>,
}

pub struct Series {
    pub name: &'static str,
    pub samples: Vec<f64>,
}

/// A name, and how to take one sample.
pub type Contender<'a> = (&'static str, &'a dyn Fn() -> f64);

/// Samples the contenders in turn, so that a busy spell of the machine falls on all alike. The first round, which fills
/// the caches, does not count, and each round begins with another contender.
pub fn alternate(runs: usize, contenders: &[Contender]) -> Vec<Series> {
    let mut all: Vec<Series> = contenders.iter().map(|&(name, _)| Series { name, samples: Vec::new() }).collect();
    for round in 0..=runs {
        for index in (0..contenders.len()).map(|turn| (round + turn) % contenders.len()) {
            let sample = contenders[index].1();
            all[index].samples.extend((round > 0).then_some(sample));
        }
    }
    all
}

/// How many seconds a command takes. It must succeed.
#[track_caller]
pub fn seconds(command: Cmd) -> f64 {
    let mut command = command.into_command();
    command.stdin(Stdio::null()).stdout(Stdio::null());
    let start = Instant::now();
    let done = command.output();
    let elapsed = start.elapsed();
    match done {
        Ok(done) => assert!(done.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&done.stderr)),
        Err(error) => panic!("cannot run {command:?}: {error}"),
    }
    elapsed.as_secs_f64()
}

impl Series {
    pub fn median(&self) -> f64 {
        let mut sorted = self.samples.clone();
        sorted.sort_by(f64::total_cmp);
        (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
    }
}

impl Figure {
    pub fn ratio(&self) -> Option<f64> {
        Some(self.series[0].median() / self.series.get(1)?.median())
    }

    pub fn holds(&self) -> Option<bool> {
        self.limit.map(|limit| self.ratio().unwrap_or(self.series[0].median()) <= limit)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn contenders_take_turns_after_a_round_that_does_not_count() {
        let clock = Cell::new(0.0);
        let tick = || clock.replace(clock.get() + 1.0);
        let series = alternate(2, &[("a", &tick), ("b", &tick)]);
        assert_eq!([&series[0].samples[..], &series[1].samples[..]], [[3.0, 4.0], [2.0, 5.0]]);
        let figure = Figure { name: String::new(), unit: "s", series, limit: Some(0.9) };
        assert_eq!((figure.ratio(), figure.holds()), (Some(1.0), Some(false)));
    }
}
