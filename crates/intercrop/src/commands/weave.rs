use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, ensure};
use intercrop_datapath::InstanceName;
use intercrop_weave::config::Section;

use super::time_flags::TimeFlags;
use crate::config::Config;
use crate::{daemon, operating};

/// Values are taken as text and parsed here, so that a bad one is refused in a single sentence.
#[derive(clap::Args)]
pub struct Args {
    /// The interfaces, each with one peer that runs intercrop too
    #[arg(required = true, value_name = "IFACE")]
    interfaces: Vec<String>,
    /// How often a silent port sends an IDLE frame; no gap is longer than two ticks [default: 250us]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    tick: Option<String>,
    /// Detect and report failures, but move no traffic
    #[arg(long)]
    observe: bool,
    /// Send this link's IDLE frames in UDP, to its peer's address; needed on tun and WireGuard
    #[arg(long, value_name = "IFACE=ADDRESS")]
    peer: Vec<String>,
    /// The speed of a circuit that is slower than the ports, such as 100Mbit
    #[arg(long)]
    rate: Option<String>,
    /// Lengthen the tick of a link that has carried no user packet for this long
    #[arg(long, value_name = "TIME")]
    low_power_after: Option<String>,
    /// Move traffic off a link that loses more than this, or "off" [default: 1%]
    #[arg(long, value_name = "SHARE")]
    loss_threshold: Option<String>,
    /// Count lost packets for each link only, and not for each flow
    #[arg(long)]
    no_flows: bool,
    /// Authenticate IDLE frames with the keys in this file, one on each line
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// Make a link that is down dormant, so that FRR withdraws its routes
    #[arg(long)]
    dormant: bool,
    #[command(flatten)]
    daemon: operating::Flags,
    #[command(flatten)]
    time: TimeFlags,
    /// Move traffic even between ports that the firewall or NAT treats differently
    #[arg(long)]
    ignore_firewall: bool,
    /// Send each flowlet by the next hop whose path has the least utilisation, delay or loss
    #[arg(long, value_name = "METRIC", num_args = 0..=1, require_equals = true, default_missing_value = "utilisation")]
    load_aware: Option<String>,
    /// A flow may change its path after a pause this long [default: 500us]
    #[arg(long, value_name = "TIME", requires = "load_aware")]
    flowlet_gap: Option<String>,
    /// Move flows even between paths that may end at different machines
    #[arg(long, requires = "load_aware")]
    ignore_anycast: bool,
    /// Report bursts at the link's full rate that last this long or longer [default: 100us]
    #[arg(long, value_name = "TIME", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    microbursts: Option<String>,
    /// Share counters and registers with the other nodes; see `intercrop state`
    #[arg(long)]
    replicate: bool,
    /// The instance's name, where a namespace has several
    #[arg(long, default_value_t)]
    name: InstanceName,
    /// On SIGINT or SIGTERM, leave the kernel side working for the next start to adopt
    #[arg(long)]
    keep: bool,
    /// Run the clock, which makes the ticks, on this CPU
    #[arg(long, value_name = "CPU")]
    clock_cpu: Option<usize>,
    /// Make a planned stop after this long, even if the daemon has been killed
    #[arg(long, value_name = "TIME")]
    deadline: Option<String>,
}

pub fn run(args: Args) -> Result<()> {
    let keep = args.keep;
    daemon::run(resolve(args)?, keep)
}

/// For the words that follow `--weave` in another command. A mistake in them ends the process, as wrong usage.
pub(super) fn from_words(words: Vec<String>) -> Result<Option<intercrop_weave::config::Config>> {
    #[derive(clap::Parser)]
    #[command(name = "--weave", no_binary_name = true)]
    struct Words {
        #[command(flatten)]
        args: Args,
    }

    let Words { args } = clap::Parser::parse_from(words);
    let (keep, config) = (args.keep, resolve(args)?);
    let is_plain =
        !keep && config.name == InstanceName::default() && config.daemon == operating::Config::default();
    ensure!(is_plain, "--name, --keep, --metrics, --hook and --group go before --weave");
    Ok(config.weave)
}

fn resolve(args: Args) -> Result<Config> {
    let mut section = Section {
        links: args.interfaces,
        observe: args.observe,
        dormant: args.dormant,
        ignore_firewall: args.ignore_firewall,
        clock_cpu: args.clock_cpu,
        tick: parse("--tick", args.tick)?,
        rate: parse("--rate", args.rate)?,
        low_power_after: parse("--low-power-after", args.low_power_after)?,
        deadline: parse("--deadline", args.deadline)?,
        loss_threshold: parse("--loss-threshold", args.loss_threshold)?,
        flows: Some(!args.no_flows),
        key_file: args.key_file,
        time: args.time.section()?,
        load_aware: parse("--load-aware", args.load_aware)?.unwrap_or_default(),
        flowlet_gap: parse("--flowlet-gap", args.flowlet_gap)?,
        ignore_anycast: args.ignore_anycast,
        microbursts: parse("--microbursts", args.microbursts)?.unwrap_or_default(),
        replicate: args.replicate,
        ..Section::default()
    };
    for peer in &args.peer {
        let parsed =
            peer.rsplit_once('=').and_then(|(link, address)| Some((link.to_owned(), address.parse().ok()?)));
        let (link, address) =
            parsed.with_context(|| format!("--peer {peer:?} must look like wg0=192.0.2.1"))?;
        ensure!(
            section.links.contains(&link),
            "--peer names {link:?}, which is not among the interfaces to weave"
        );
        let earlier = section.link.entry(link.clone()).or_default().peer.replace(address);
        ensure!(earlier.is_none(), "--peer names {link:?} twice, but a link has one peer");
    }
    Ok(Config {
        name: args.name,
        daemon: args.daemon.resolve()?,
        weave: Some(section.resolve()?),
        ..Config::default()
    })
}

pub(super) fn parse<T: FromStr<Err: std::fmt::Display>>(
    flag: &str,
    text: Option<String>,
) -> Result<Option<T>> {
    text.map(|text| text.parse().map_err(|error| anyhow!("{flag} {error}"))).transpose()
}
