//! Malformed input at every door of a node: its woven port, its control socket, the tunnel and the snapshots' port.

use std::io::{self, Write};
use std::net::{Shutdown, TcpStream, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::time::Duration;

use anyhow::{Result, ensure};
use intercrop_balance::config::DEFAULT_TUNNEL_PORT;
use intercrop_lab::traffic::Tap;
use intercrop_lab::{interrupt, tools};
use intercrop_snapshot::config::DEFAULT_PORT as SNAPSHOT_PORT;
use intercrop_weave::abi;
use serde_json::Value;

use super::network::{self, CONTROLLER, GATEWAYS, HOSTS};
use super::trial::Trial;

const DATAGRAMS: usize = 100;
const STREAMS: usize = 10;
const PATIENCE: Duration = Duration::from_secs(5);
const ETHERNET_BYTES: usize = 14;
const IDLE_ETHERTYPE: [u8; 2] = (abi::IDLE_ETHERTYPE as u16).to_be_bytes();
/// A tunnel's header, and an IPv4 packet with an empty UDP datagram.
const WRAPPED: &[u8] =
    b"\x01\0\0\0\0\0\0\0\x45\0\0\x1c\0\0\0\0\x40\x11\0\0\xc6\x33\x64\x01\xc0\0\x02\x0a\0\x09\0\x09\0\x08\0\0";
const REQUESTS: [&str; 4] = [
    r#"{"version":1,"command":"status","flows":true}"#,
    r#"{"version":1,"command":"events","follow":false}"#,
    r#"{"version":1,"command":"state","op":"list"}"#,
    r#"{"version":1,"command":"p4","op":"info"}"#,
];

pub fn noise(most_bytes: usize) -> Vec<u8> {
    std::iter::repeat_with(|| fastrand::u8(..)).take(fastrand::usize(1..=most_bytes)).collect()
}

/// Changes a few bytes, cuts it short, or gives it a tail of noise.
fn damage(good: &[u8]) -> Vec<u8> {
    let mut bytes = good.to_vec();
    match fastrand::u8(..3) {
        0 => (0..fastrand::u8(1..4)).for_each(|_| bytes[fastrand::usize(..good.len())] ^= fastrand::u8(1..)),
        1 => bytes.truncate(fastrand::usize(..good.len())),
        _ => drop(bytes.splice(fastrand::usize(..good.len()).., noise(1000))),
    }
    bytes
}

pub fn send(trial: &mut Trial, node: &'static str) -> Result<()> {
    frames(trial, node)?;
    requests(trial, node)?;
    if GATEWAYS.contains(&node) || HOSTS.contains(&node) {
        let address = trial.site.address(node)?;
        // From a gateway, which the members trust.
        let source = trial.site.address(GATEWAYS[0])?;
        let socket = trial.lab.netns(GATEWAYS[0])?.run(|| UdpSocket::bind((source, 0)))??;
        (0..DATAGRAMS)
            .try_for_each(|_| socket.send_to(&damage(WRAPPED), (address, DEFAULT_TUNNEL_PORT)).map(drop))?;
        trial.lab.netns(CONTROLLER)?.run(|| snapshot_messages((address, SNAPSHOT_PORT).into()))??;
    }
    Ok(())
}

/// The peer's own frames, damaged.
fn frames(trial: &Trial, node: &'static str) -> Result<()> {
    let [(_, port), (peer, peer_port)] = network::link_at(node);
    let refused = || {
        let status = tools::output(trial.daemons.intercrop(node)?.args(["status", "--json"]), "")?;
        let status: Value = serde_json::from_str(&status)?;
        let links = status["links"].as_array().into_iter().flatten();
        anyhow::Ok(links.filter_map(|link| link["malformed_frames"].as_u64()).sum::<u64>())
    };
    let (before, ear) = (refused()?, Tap::open(trial.lab.netns(node)?, &port)?);
    let mouth = Tap::open(trial.lab.netns(peer)?, &peer_port)?;
    let mut heard = Vec::new();
    interrupt::wait_for(PATIENCE, || {
        heard.extend(ear.take_frames()?.into_iter().filter(|frame| frame.bytes[12..14] == IDLE_ETHERTYPE));
        Ok(!heard.is_empty())
    })?;
    for frame in heard.iter().cycle().take(DATAGRAMS) {
        let (header, payload) = frame.bytes.split_at(ETHERNET_BYTES);
        let mut bytes = [header, &damage(payload)].concat();
        bytes.truncate(1500);
        mouth.send(&bytes)?;
    }
    ensure!(refused()? > before, "no malformed frame was counted");
    Ok(())
}

fn requests(trial: &Trial, node: &str) -> Result<()> {
    let address = SocketAddr::from_abstract_name("intercrop/instance/default")?;
    let mut lines = Vec::from_iter(REQUESTS.iter().cycle().take(STREAMS).map(|good| damage(good.as_bytes())));
    lines.extend([vec![b'['; 3000], vec![b' '; 100_000]]);
    for line in lines {
        let mut stream = trial.lab.netns(node)?.run(|| UnixStream::connect_addr(&address))??;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        // The daemon may hang up at any point.
        let _ = stream.write_all(&[&line[..], b"\n"].concat());
        let _ = stream.shutdown(Shutdown::Write).and_then(|()| io::copy(&mut stream, &mut io::sink()));
    }
    Ok(())
}

fn snapshot_messages(to: std::net::SocketAddr) -> Result<()> {
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    (0..DATAGRAMS).try_for_each(|_| socket.send_to(&noise(100), to).map(drop))?;
    for _ in 0..STREAMS {
        let _ = TcpStream::connect_timeout(&to, PATIENCE)?.write_all(&noise(2000));
    }
    Ok(())
}
