//! The balancer's topology, running: clients, a router with ECMP, gateways, and backends with nginx.

mod drill;
mod load;
pub mod nginx;
mod page;

use std::collections::BTreeMap;
use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;
use std::process::Child;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::topology::{Family, LinkSpec, TopologySpec};
use crate::{Lab, interrupt, tools};
pub use drill::{Drill, Memory};
pub use page::play;

/// Of the built-in topology and of its scenario.
pub const NAME: &str = "balancer";
pub const VIPS: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(192, 0, 2, 10)), IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 0x10))];

const ROUTER: &str = "router";
const CLIENTS: [&str; 2] = ["client1", "client2"];
const GATEWAYS: [&str; 2] = ["gateway1", "gateway2"];
const BACKENDS: [&str; 4] = ["backend1", "backend2", "backend3", "backend4"];
const PATIENCE: Duration = Duration::from_secs(30);

/// Dropping it ends its processes, unless [`Farm::keep`] was called.
pub struct Farm<'a> {
    lab: &'a Lab,
    /// By the name of their log.
    processes: BTreeMap<String, Child>,
}

pub(crate) fn list(spec: &mut TopologySpec) {
    spec.hosts = [&CLIENTS[..], &GATEWAYS, &BACKENDS].concat().into_iter().map(String::from).collect();
    spec.routers = vec![ROUTER.to_owned()];
    spec.links = spec.hosts.iter().map(|host| LinkSpec::between(host, ROUTER)).collect();
}

impl<'a> Farm<'a> {
    /// Starts everything in a lab of this shape. The last backend is ready, but the gateways do not list it.
    pub fn start(lab: &'a Lab) -> Result<Self> {
        let mut farm = Self { lab, processes: BTreeMap::new() };
        let gateways: Vec<_> = GATEWAYS.iter().map(|node| farm.address(node)).collect::<Result<_>>()?;
        for node in BACKENDS {
            let mut command =
                nginx::command(lab.netns(node)?, &lab.scratch_path(&format!("{node}-nginx")), node)?;
            farm.processes
                .insert(format!("{node}-nginx"), lab.spawn_logged(&mut command, &format!("{node}-nginx"))?);
            fs::write(farm.file(node), format!("[member]\n{}\ngateways = {gateways:?}\n", vip_line()))?;
            farm.start_daemon(node)?;
        }
        farm.write_gateways(&BACKENDS[..3], None)?;
        GATEWAYS.iter().try_for_each(|node| farm.start_daemon(node))?;
        farm.route_to(&GATEWAYS)?;
        GATEWAYS.iter().try_for_each(|node| farm.await_health(node))?;
        Ok(farm)
    }

    /// Leaves the processes running, for `lab down` to end, and returns what a user can do next.
    pub fn keep(mut self) -> String {
        self.processes.clear();
        let [vip4, vip6] = VIPS;
        format!(
            "nginx answers on {vip4} and {vip6}, port 80. backend4 is ready to be added.\n\
             \x20 intercrop lab exec client1 curl -s {vip4}\n\
             \x20 intercrop lab exec gateway1 intercrop status\n\
             Edit {} and gateway2.toml beside it, then run `intercrop reload` on each gateway.\n",
            self.file(GATEWAYS[0]).display()
        )
    }

    fn address(&self, node: &str) -> Result<String> {
        let topology = self.lab.topology();
        Ok(topology.address(topology.node(node)?, Family::Ipv4).context("hosts have addresses")?.to_string())
    }

    fn file(&self, node: &str) -> PathBuf {
        self.lab.scratch_path(&format!("{node}.toml"))
    }

    fn write_gateways(&self, backends: &[&str], draining: Option<&str>) -> Result<()> {
        let entry = |node: &&str| {
            Ok(format!(
                "    {{ address = {:?}, drain = {} }},  # {node}\n",
                self.address(node)?,
                draining == Some(node)
            ))
        };
        let entries: String = backends.iter().map(entry).collect::<Result<_>>()?;
        let check = r#"{ path = "/", interval = "100ms", fall = 5 }"#;
        let text =
            format!("[balancer]\n{}\nport = 80\ncheck = {check}\nbackends = [\n{entries}]\n", vip_line());
        Ok(GATEWAYS.iter().try_for_each(|node| fs::write(self.file(node), &text))?)
    }

    fn ask(&self, node: &str, words: &[&str]) -> Result<String> {
        tools::output(self.lab.intercrop(node)?.args(words), "").with_context(|| format!("on {node}"))
    }

    fn start_daemon(&mut self, node: &str) -> Result<()> {
        let mut daemon =
            self.lab.spawn_logged(self.lab.intercrop(node)?.arg("run").arg(self.file(node)), node)?;
        let answers = || {
            self.ask(node, &["status", "--json"])
                .is_ok_and(|status| status.contains(r#""daemon_running":true"#))
        };
        let waited = interrupt::wait_for(PATIENCE, || Ok(daemon.try_wait()?.is_some() || answers()))
            .map(|_| answers());
        self.processes.insert(node.to_owned(), daemon);
        ensure!(waited?, "{node}'s daemon did not start: {}", self.log(node));
        Ok(())
    }

    fn kill_daemon(&mut self, node: &str) -> Result<()> {
        self.processes
            .remove(node)
            .map_or(Ok(()), |mut daemon| Ok(daemon.kill().and_then(|()| daemon.wait()).map(drop)?))
    }

    fn await_health(&self, gateway: &str) -> Result<()> {
        let all_pass = || {
            let status: Value = serde_json::from_str(&self.ask(gateway, &["status", "--json"])?)?;
            let services = status["balancer"]["services"].as_array().context("the status has no services")?;
            let mut backends = services.iter().filter_map(|service| service["backends"].as_array()).flatten();
            Ok(backends.all(|backend| backend["health"] == "passing"))
        };
        ensure!(
            interrupt::wait_for(PATIENCE, all_pass)?,
            "the backends fail {gateway}'s checks: {} {}",
            self.log(gateway),
            self.log(&format!("{}-nginx", BACKENDS[0]))
        );
        Ok(())
    }

    /// The last line of a process's output.
    fn log(&self, name: &str) -> String {
        fs::read_to_string(self.lab.log_path(name))
            .unwrap_or_default()
            .lines()
            .last()
            .unwrap_or_default()
            .to_owned()
    }

    /// What the router's routing daemon would do.
    fn route_to(&self, gateways: &[&str]) -> Result<()> {
        let topology = self.lab.topology();
        let route = |(vip, family)| {
            let hop = |node: &&str| Ok(topology.next_hop(topology.lane(ROUTER, node)?, family));
            Ok(format!(
                "route replace {vip} {}",
                gateways.iter().map(hop).collect::<Result<Vec<_>>>()?.join(" ")
            ))
        };
        let routes: Vec<_> = VIPS.into_iter().zip(Family::BOTH).map(route).collect::<Result<_>>()?;
        tools::batch(Some(self.lab.netns(ROUTER)?), "ip", &routes)
    }
}

impl Drop for Farm<'_> {
    fn drop(&mut self) {
        // What they have in the kernel goes with the lab's namespaces.
        self.processes.values_mut().for_each(|process| drop(process.kill().and_then(|()| process.wait())));
    }
}

fn vip_line() -> String {
    format!("vip = {:?}", VIPS.map(|vip| vip.to_string()))
}
