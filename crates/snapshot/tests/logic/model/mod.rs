//! Checks the real controller, party and gate in every order that a small world allows.
//!
//! Every scene begins just below 2³², so its marks wrap round. Each safeguard has a control: the same
//! scene without it, in which the checker must find a wrong snapshot. `SOAK=1` makes every scene leisurely.

mod machine;
mod world;

use std::sync::Arc;

use intercrop_snapshot::config::Group;
use intercrop_snapshot::protocol::Controller;
use intercrop_snapshot::{Control, Plan, Time};
use intercrop_wire::Span;
use proptest::prelude::*;
use stateright::{Checker, HasDiscoveries, Model, Property};

use crate::resolve;
use world::{Step, World};

const TAU_MIN: Time = 1_000_000;
const CONSISTENT: &str = "every whole snapshot is consistent";
const USEFUL: &str = "a snapshot with a chain of steps in it is accepted";

const ONE_GATEWAY: &str = "vip = '192.0.2.1'\ngateways = '10.0.0.1'\nhosts = ['10.0.1.1', '10.0.1.2']";
const TWO_GATEWAYS: &str = "vip = '192.0.2.1'\ngateways = ['10.0.0.1', '10.0.0.2']\nhosts = ['10.0.1.1', '10.0.1.2']\ntau-min = '1ms'";
const OWN_GATEWAYS: &str = "own-gateways = true\nhosts = ['10.0.1.1', '10.0.1.2']\ntau-min = '1ms'";
const HOLDING: &str = "mode = 'hold'\nhosts = ['10.0.1.1', '10.0.1.2']";

/// How often each thing may still happen.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Budget {
    snapshots: u8,
    visits: u8,
    epochs: u8,
    deadlines: u8,
    restarts: u8,
    breaks: u8,
    kills: u8,
    bypasses: u8,
    churns: u8,
    expiries: u8,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Flaw {
    Method(Control),
    TauMinTooHigh,
    /// Marks are compared as plain numbers.
    NoWrapAround,
    UnnoticedBypass,
    /// A member whose hold runs out says that it was released.
    HiddenExpiry,
}

#[derive(Clone)]
struct Scene {
    group: Arc<Group>,
    controllers: usize,
    budget: Budget,
    flaw: Option<Flaw>,
    /// Members' cuts and machines' replies may also be late.
    is_leisurely: bool,
}

fn usual() -> Budget {
    Budget { snapshots: 1, visits: 2, ..Budget::default() }
}

impl Scene {
    fn new(keys: &str, budget: Budget) -> Self {
        Self {
            group: Arc::new(resolve(keys).unwrap().groups.remove(0)),
            controllers: 1,
            budget,
            flaw: None,
            is_leisurely: std::env::var_os("SOAK").is_some(),
        }
    }

    fn leisurely(self) -> Self {
        Self { is_leisurely: true, ..self }
    }

    fn controller(&self, seed: u64) -> Arc<Controller> {
        let plan = match self.flaw {
            Some(Flaw::Method(control)) => Plan { control: Some(control), ..Plan::default() },
            Some(Flaw::TauMinTooHigh) => {
                Plan { tau_min: Some(Span::from_nanos(2 * TAU_MIN)), ..Plan::default() }
            }
            _ => Plan::default(),
        };
        Arc::new(Controller::new(self.group.clone(), Plan { parallel: 2, ..plan }, seed).unwrap())
    }

    /// Visits every state, and then looks for a wrong snapshot under each of the flaws.
    fn check(self, flaws: &[Flaw]) {
        let until_wrong = || HasDiscoveries::AnyFailures;
        let checker = self.clone().checker().finish_when(until_wrong()).spawn_dfs().join();
        checker.assert_properties();
        println!("{} states", checker.unique_state_count());
        for flaw in flaws {
            let flawed = Self { flaw: Some(*flaw), ..self.clone() }
                .checker()
                .finish_when(until_wrong())
                .spawn_dfs()
                .join();
            assert!(flawed.discovery(CONSISTENT).is_some(), "no wrong snapshot was found with {flaw:?}");
        }
    }
}

impl Model for Scene {
    type State = World;
    type Action = Step;

    fn init_states(&self) -> Vec<World> {
        vec![World::new(self)]
    }

    fn actions(&self, world: &World, steps: &mut Vec<Step>) {
        world.steps(self, steps);
    }

    fn next_state(&self, world: &World, step: Step) -> Option<World> {
        Some(world.after(self, step)).filter(|next| next != world)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always(CONSISTENT, |_, world: &World| !world.is_wrong),
            Property::sometimes(USEFUL, |_, world: &World| world.has_seen_a_chain),
        ]
    }
}

#[test]
fn two_gateways_with_lost_late_and_repeated_datagrams() {
    let flaws = [
        Flaw::TauMinTooHigh,
        Flaw::NoWrapAround,
        Flaw::Method(Control::LaiYang),
        Flaw::Method(Control::Polling),
    ];
    Scene::new(TWO_GATEWAYS, Budget { deadlines: 1, ..usual() }).leisurely().check(&flaws);
}

#[test]
fn snapshots_in_parallel() {
    Scene::new(TWO_GATEWAYS, Budget { snapshots: 2, ..usual() }).check(&[Flaw::TauMinTooHigh]);
}

#[test]
fn traffic_that_bypasses_the_gateway() {
    Scene::new(ONE_GATEWAY, Budget { snapshots: 2, bypasses: 1, ..usual() }).check(&[Flaw::UnnoticedBypass]);
}

#[test]
fn any_machine_restarts() {
    Scene::new(ONE_GATEWAY, Budget { restarts: 1, epochs: 1, ..usual() }).check(&[Flaw::UnnoticedBypass]);
}

#[test]
fn the_controller_restarts() {
    Scene::new(ONE_GATEWAY, Budget { snapshots: 2, kills: 1, epochs: 1, ..usual() }).check(&[]);
}

/// The old controller's marks are on their way, and the gateway that made them has forgotten.
#[test]
fn the_controller_and_a_machine_restart() {
    Scene::new(ONE_GATEWAY, Budget { snapshots: 2, kills: 1, restarts: 1, epochs: 1, ..usual() }).check(&[]);
}

#[test]
fn a_second_controller_takes_over() {
    let scene = Scene::new(ONE_GATEWAY, Budget { epochs: 1, ..usual() });
    Scene { controllers: 2, ..scene }.check(&[Flaw::UnnoticedBypass]);
}

#[test]
fn members_leave_and_join() {
    Scene::new(ONE_GATEWAY, Budget { churns: 1, ..usual() }).leisurely().check(&[]);
}

#[test]
fn hosts_as_their_own_gateways() {
    Scene::new(OWN_GATEWAYS, Budget { breaks: 1, ..usual() }).check(&[Flaw::TauMinTooHigh]);
}

#[test]
fn holding_with_deadlines_that_run_out() {
    let budget = Budget { bypasses: 2, expiries: 1, breaks: 1, ..usual() };
    Scene::new(HOLDING, budget).leisurely().check(&[Flaw::HiddenExpiry, Flaw::Method(Control::Polling)]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, failure_persistence: None, rng_seed: prop::test_runner::RngSeed::Fixed(5), ..Default::default() })]

    /// Too many faults at once to try in every order.
    #[test]
    fn after_any_mix_of_faults_the_next_snapshot_is_accepted(
        keys in prop::sample::select(&[ONE_GATEWAY, TWO_GATEWAYS, OWN_GATEWAYS, HOLDING][..]),
        choices in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..400),
    ) {
        let faults = Budget { restarts: 4, breaks: 2, kills: 2, bypasses: 9, churns: 4, expiries: 2, deadlines: 4, ..usual() };
        let scene = Scene { controllers: 2, is_leisurely: true, ..Scene::new(keys, Budget { snapshots: 40, visits: 40, epochs: 40, ..faults }) };
        let mut world = World::new(&scene);
        for (choice, luck) in choices {
            let mut steps = Vec::new();
            world.steps(&scene, &mut steps);
            // Or the faults would all be spent at the start.
            let is_rare = |step: &Step| {
                matches!(step, Step::Restart { .. } | Step::Break(_) | Step::Kill(_) | Step::Churn(_) | Step::WaitFor(_) | Step::Start(1))
            };
            steps.retain(|step| luck < 16 || !is_rare(step));
            let first = choice.index(steps.len() + 1);
            steps.rotate_left(first);
            world = steps.into_iter().find_map(|step| scene.next_state(&world, step)).unwrap_or(world);
        }
        prop_assert!(world.heal(&scene) && !world.is_wrong, "{world:#?}");
    }
}
