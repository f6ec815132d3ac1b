//! Plays a plan's runs, each on a thread of its own.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use intercrop_wire::Size;

use super::store::Inputs;
use super::{Plan, Store, Summary};
use crate::engine::Simulation;
use crate::{Results, Scenario};

/// A run reports its progress in this many steps.
const STEPS: usize = 1_000;
const REPORT_EVERY: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub struct Options {
    /// The runs to play, counted from 0.
    pub runs: Range<usize>,
    /// The most at a time. Fewer run if memory is short.
    pub jobs: usize,
    /// For all of them together.
    pub memory: Size,
    pub store: Option<Store>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Progress {
    pub runs: usize,
    /// Those that the store already had.
    pub resumed: usize,
    /// These included.
    pub finished: usize,
    /// Of the work that was left at the start.
    pub share: f64,
}

struct Shared<'a> {
    plan: &'a Plan,
    store: Option<&'a Store>,
    /// Each with its place in the store.
    pending: Vec<(usize, Option<PathBuf>)>,
    memory_each: Size,
    taken: AtomicUsize,
    steps: AtomicUsize,
    has_failed: AtomicBool,
}

impl Plan {
    /// Checks every point before it plays any. If a run fails the others stop, and those that finished stay stored.
    pub fn play(&self, options: &Options, mut report: impl FnMut(Progress)) -> Result<Summary> {
        let (mut finished, mut pending) = (BTreeMap::new(), Vec::new());
        let mut keep = |run: usize, mut results: Results| {
            if run != options.runs.start && !run.is_multiple_of(self.seeds.len()) {
                results.plots.clear();
            }
            finished.insert(run, results);
            finished.len()
        };
        let mut inputs = Inputs::default();
        for run in options.runs.clone() {
            let path = options.store.as_ref().map(|store| store.path_of(self, run, &mut inputs));
            let path = path.transpose().with_context(|| self.place(run))?;
            match path.as_deref().and_then(Store::load) {
                Some(results) => drop(keep(run, results)),
                None => pending.push((run, path)),
            }
        }
        let largest = self.check(pending.iter().map(|(run, _)| *run), options.memory)?;
        // Each is left as much again as its estimate, for its queues.
        let jobs =
            options.jobs.min(pending.len()).min((options.memory.0 / 2 / largest.max(1)) as usize).max(1);
        let (runs, resumed) = (options.runs.len(), options.runs.len() - pending.len());
        let shared = Shared {
            plan: self,
            store: options.store.as_ref(),
            pending,
            memory_each: Size(options.memory.0 / jobs as u64),
            taken: AtomicUsize::new(0),
            steps: AtomicUsize::new(0),
            has_failed: AtomicBool::new(false),
        };
        thread::scope(|scope| -> Result<()> {
            let (sender, outcomes) = mpsc::channel();
            for sender in vec![sender; jobs] {
                let shared = &shared;
                scope.spawn(move || shared.work(&sender));
            }
            let mut progress = Progress { runs, resumed, finished: resumed, share: 0.0 };
            loop {
                progress.share =
                    shared.steps.load(Relaxed) as f64 / (STEPS * shared.pending.len()).max(1) as f64;
                report(progress);
                match outcomes.recv_timeout(REPORT_EVERY) {
                    Ok((run, outcome)) => {
                        progress.finished = keep(run, outcome.with_context(|| self.place(run))?)
                    }
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return Ok(()),
                }
            }
        })?;
        Ok(Summary::of(self, finished))
    }

    /// Checks each point that `runs` belong to, and returns the most memory that one is sure to need.
    pub fn check(&self, runs: impl Iterator<Item = usize>, memory: Size) -> Result<u64> {
        let mut runs: Vec<_> = runs.collect();
        runs.dedup_by_key(|run| self.point_of(*run));
        runs.into_iter().try_fold(0, |largest, run| {
            let estimate = self.scenario(run)?.estimate().with_context(|| self.place(run))?;
            estimate.check(memory).with_context(|| self.place(run))?;
            Ok(estimate.total().max(largest))
        })
    }
}

impl Shared<'_> {
    fn work(&self, outcomes: &mpsc::Sender<(usize, Result<Results>)>) {
        while let Some((run, path)) = self.pending.get(self.taken.fetch_add(1, Relaxed)) {
            let outcome = self.play(*run).and_then(|results| {
                if let Some((store, path)) = self.store.zip(path.as_ref()) {
                    store.save(path, format!("{} {}", self.plan.name, self.plan.describe(*run)), &results)?;
                }
                Ok(results)
            });
            let has_failed = outcome.is_err();
            // The first failure is sent before any that it causes.
            if outcomes.send((*run, outcome)).is_err() || has_failed {
                return self.has_failed.store(true, Relaxed);
            }
        }
    }

    fn play(&self, run: usize) -> Result<Results> {
        let scenario = Scenario { memory: self.memory_each, ..self.plan.scenario(run)? };
        let mut simulation = Simulation::new(scenario, Vec::new())?;
        let span = simulation.span();
        for step in 1..=STEPS as u64 {
            ensure!(!self.has_failed.load(Relaxed), "another run failed");
            simulation.run_until(span.start + (span.end - span.start) * step / STEPS as u64)?;
            self.steps.fetch_add(1, Relaxed);
        }
        simulation.finish()
    }
}
