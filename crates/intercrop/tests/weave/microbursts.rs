//! Microbursts on a shaped link, against what a tap on it sees.

use std::thread::sleep;
use std::time::Duration;

use intercrop_lab::topology::Family;
use intercrop_lab::traffic::{Flow, Tap, UdpFlow};
use intercrop_linux::require_root;
use intercrop_weave::flows::Heading;
use intercrop_weave::microbursts::{Burst, Event};

use crate::support::*;

const TOPOLOGY: &str = "hosts = ['h1', 'h2']\nrouters = ['a', 'b']\nlinks = [['h1', 'a'], { between = ['a', 'b'], rate = '50Mbit' }, ['b', 'h2']]";
const PAYLOAD: [u8; 1000] = [0; 1000];
const FRAME_BYTES: u64 = 1042;

fn bursts(node: &Node, direction: Heading) -> Vec<Burst> {
    let lines = node.ask("events --json --no-follow");
    let events = lines.lines().filter_map(|line| serde_json::from_str::<Event>(line).ok());
    events.filter(|event| event.direction == direction).map(|event| event.microburst).collect()
}

#[test]
fn a_burst_is_timed_blamed_and_told_upstream_and_steady_traffic_is_none() {
    require_root!();
    let net = Net::new(TOPOLOGY);
    let [a, b] = net.pair();
    let _daemons = [a.weave("b"), b.weave("a --microbursts=2ms")];
    [&a, &b].iter().for_each(|node| node.await_settled());
    let path = net.lab.path("h1", "h2", Family::Ipv4).unwrap();
    let mut flows: Vec<_> = (0..22).map(|_| UdpFlow::open(&path).unwrap()).collect();
    flows[0].exercise(1).unwrap();
    let port = |flow: &UdpFlow| flow.sender.local_addr().unwrap().port();
    let send = |flow: &UdpFlow| assert_eq!(flow.sender.send(&PAYLOAD).unwrap(), PAYLOAD.len());

    // At most a third of the link.
    for _ in 0..300 {
        send(&flows[0]);
        sleep(Duration::from_micros(500));
    }
    assert_eq!(b.link("a").microbursts.unwrap().inbound, Some(0));

    // Two heavy flows among twenty light ones. A stall of the machine may cut it in two, and then it is sent again.
    let tap = Tap::open(&b.netns, "a").unwrap();
    let burst_once = || {
        let earlier = bursts(&b, Heading::Inbound).len();
        tap.take().unwrap();
        flows[2..]
            .iter()
            .for_each(|light| [&flows[0], light, &flows[1], &flows[0]].into_iter().for_each(send));
        sleep(Duration::from_millis(150));
        let frames = tap.take_frames().unwrap().into_iter();
        let times: Vec<_> =
            frames.filter(|frame| frame.bytes.len() as u64 == FRAME_BYTES).map(|it| it.at).collect();
        let tapped_ns = 1e6 * times[times.len() - 1].millis_after(times[0]);
        (bursts(&b, Heading::Inbound).split_off(earlier), times.len() as u64, tapped_ns)
    };
    let (found, ..) = eventually(
        "one whole burst is seen",
        burst_once,
        |(found, packets, tapped_ns)| matches!(&found[..], [burst] if burst.packets == *packets && (burst.length_ns as f64 - tapped_ns).abs() < 500e3),
    );
    let burst = &found[0];
    assert!(burst.packets > 70 && burst.bytes == burst.packets * FRAME_BYTES, "{burst:?}");
    let blamed: Vec<_> = burst.flows.iter().map(|it| (it.flow.source_port, it.bytes / FRAME_BYTES)).collect();
    assert!(blamed[0].0 == port(&flows[0]) && (30..=40).contains(&blamed[0].1), "{blamed:?}");
    assert!(blamed[1].0 == port(&flows[1]) && (10..=20).contains(&blamed[1].1), "{blamed:?}");

    let fragmented = UdpFlow::open(&net.lab.path("h1", "h2", Family::Ipv6).unwrap()).unwrap();
    let blame_fragments = || {
        fragmented.sender.send(&[0; 50_000]).unwrap();
        sleep(Duration::from_millis(50));
        let flows =
            bursts(&b, Heading::Inbound).into_iter().filter_map(|burst| burst.flows.into_iter().next());
        flows.map(|it| it.flow).find(|flow| flow.source.is_ipv6())
    };
    let flow = eventually("a datagram's fragments are blamed", blame_fragments, Option::is_some).unwrap();
    assert!(flow.to_string().starts_with("udp "), "{flow}");

    let transfer = net.saturate("h1", "h2");
    sleep(Duration::from_millis(600));
    drop(transfer);
    b.await_link("a", "known to have been congested", |link| {
        link.microbursts.as_ref().unwrap().sustained > 0
    });

    eventually("the sender hears of it", || bursts(&a, Heading::Outbound), |told| told.contains(burst));
    assert!(a.ask("status").contains("outbound microburst of "));
    assert!(b.ask("events --no-follow").contains(&format!("% udp 10.0.0.1:{} > 10.0.0.2:", port(&flows[0]))));
}
