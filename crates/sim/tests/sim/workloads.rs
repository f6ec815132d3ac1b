//! Sizes, loads, incasts and captures.

use std::fs;
use std::path::Path;
use std::time::Duration;

use intercrop_sim::workload::Sizes;
use intercrop_sim::{Results, Scenario};
use pcap_file::DataLink;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapTsResolution, PcapWriter};
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::EnhancedPacketBlock;
use pcap_file::pcapng::blocks::interface_description::InterfaceDescriptionBlock;
use proptest::prelude::*;

use crate::{assert_near, play, quick};

#[test]
fn a_distribution_reads_alike_however_it_was_saved() {
    let clean = Sizes::parse("1000 0.25\n3000 0.75\n5000 1\n").unwrap();
    assert_eq!(
        (clean.mean(), [0.1, 0.5, 1.0].map(|share| clean.at(share))),
        (2_250.0, [1_000, 2_000, 5_000])
    );
    for text in [
        "\u{feff}# sizes\r\nbytes,cdf\r\n1000,0.25\r\n\r\n3000,0.75\r\n5000,1.0",
        "size\tshare\r1e3\t25\r3e3\t75\r5e3\t100 # all",
        "\"1 KB\";\"25 %\";\n3KB;75%;\n5kB;100,0%;\n",
        "size (B),share of packets\n1000,0.25\n3000,0.75\n5000,1",
        "Flow size,Fraction of packets\n1000,0.25\n3000,0.75\n5000,1",
        "size,% of all packets\n1000,25\n3000,75\n5000,100",
        "size share of packets\n1000 0.25\n3000 0.75\n5000 1",
        "size (KB),share\n1KB,0.25\n3KB,0.75\n5KB,1",
        "Flows of few packets\nsize share\n1000 0.25\n3000 0.75\n5000 1",
    ] {
        assert_eq!(Sizes::parse(text).unwrap(), clean, "{text}");
    }
}

#[test]
fn each_mistake_in_a_distribution_is_named() {
    for (text, cause) in [
        ("", "no line of a size"),
        ("10 0.5\n20 0.9", "must end at 1 or at 100"),
        ("10 0.5\n5 1", "line 2 (\"5 1\"): sizes must rise"),
        ("10 0.6\n20 0.4", "cumulative"),
        ("6 1 0.15", "3 columns"),
        ("1,000,0.5", "3 columns"),
        ("10 0.5\nmore 1", "line 2"),
        ("1.000;0,5\n50.000;1", "thousands or decimals"),
        ("<1000 0.5\n2000 1", "line 1"),
        ("10 NaN", "a share must be"),
        ("0 1", "empty"),
        ("size (KB),cdf\n\n1,0.5\n50,1", "line 3 (\"1,0.5\"): the heading says KB"),
        ("size_packets cdf\n6 1", "the heading says packets"),
        ("size packets\n6 1", "the heading says packets"),
        ("CDF of flow size (KB)\n6 1", "the heading says KB"),
        ("Flow size, KB\n6 1", "the heading says KB"),
        ("size (KB),share of bytes\n6,1", "the heading says KB"),
        ("size (KB),% of bytes\n6,100", "the heading says KB"),
        ("size_kb,bytes_cdf\n6,1", "the heading says kb"),
        ("Flow size CDF (packets)\n6 1", "the heading says packets"),
        ("0.5,1000\n1,2000", "come after its size"),
    ] {
        let error = format!("{:#}", Sizes::parse(text).unwrap_err());
        assert!(error.contains(cause), "{text:?}: {error}");
    }
}

#[test]
fn built_in_distributions_are_drawn_with_their_means() {
    for (name, megabytes) in [("web-search", 1.67), ("data-mining", 7.49)] {
        let sizes = Sizes::load(name, Path::new("")).unwrap();
        let drawn: u64 = (0..100_000).map(|slice| sizes.at((f64::from(slice) + 0.5) / 1e5)).sum();
        assert_near(drawn as f64 / 1e5, sizes.mean(), 0.001);
        assert_near(sizes.mean(), megabytes * 1e6, 0.01);
    }
}

#[test]
fn flows_offer_their_load_with_its_framing() {
    let results = play(
        "duration = '20ms'
        topology = 'pair'
        measure.ports = [['a', 'b']]
        workload = [{ kind = 'flows', from = 'a', size = '2000B', load = '40%' }]",
    );
    assert_near(results.get("port.a.b.busy_percent"), 40.0, 0.02);
    assert!((1.0..1.3).contains(&results.get("flows.slowdown_mean")));
}

#[test]
fn an_incast_takes_as_long_as_its_answers_fill_the_last_link() {
    let results = play(
        "duration = '1s'
        topology = { shape = 'star', servers = 40, delay = '0ns' }
        workload = [{ kind = 'incast', senders = 30, size = 14600, every = '100us', stop = '1ms' }]",
    );
    assert_eq!((results.get("incast.finished_flows"), results.get("incast.unfinished_flows")), (300.0, 0.0));
    assert_near(results.get("incast.query_mean_ns"), 301.0 * 123.04, 1e-9);
}

/// The first bytes of a UDP packet of `size` between two numbered addresses.
fn ipv4(from: u8, to: u8, size: u16) -> Vec<u8> {
    let [high, low] = size.to_be_bytes();
    vec![0x45, 0, high, low, 0, 0, 0, 0, 64, 17, 0, 0, 10, 0, 0, from, 10, 0, 0, to, 0, 7, 0, 9]
}

/// Three packets 10 µs apart, of which one is merged and one goes back, and a frame that is not IP.
fn frames(link_header: &[u8]) -> Vec<(Duration, Vec<u8>)> {
    let packets =
        [ipv4(1, 2, 1000), ipv4(1, 2, 4000), ipv4(2, 1, 100)].map(|packet| [link_header, &packet].concat());
    let times = (0..).map(|step| Duration::from_secs(1_700_000_000) + Duration::from_micros(10) * step);
    times.zip(packets.into_iter().chain([vec![0; 30]])).collect()
}

fn pcap(datalink: DataLink, link_header: &[u8], ts_resolution: PcapTsResolution) -> Vec<u8> {
    let mut writer =
        PcapWriter::with_header(Vec::new(), PcapHeader { datalink, ts_resolution, ..PcapHeader::default() })
            .unwrap();
    for (time, frame) in frames(link_header) {
        writer.write_packet(&PcapPacket::new(time, 5000, &frame[..]).unwrap()).unwrap();
    }
    writer.into_inner()
}

fn pcapng() -> Vec<u8> {
    let mut writer = PcapNgWriter::new(Vec::new()).unwrap();
    writer.write_pcapng_block(InterfaceDescriptionBlock::new(DataLink::RAW, 0)).unwrap();
    for (timestamp, frame) in frames(&[]) {
        let block =
            EnhancedPacketBlock { timestamp, original_len: 5000, data: frame.into(), ..Default::default() };
        writer.write_pcapng_block(block).unwrap();
    }
    writer.into_inner()
}

fn replay(capture: &[u8], duration: &str, speed: f64) -> anyhow::Result<Results> {
    let directory = tempfile::tempdir()?;
    fs::write(directory.path().join("trace"), capture)?;
    let text = format!(
        "duration = '{duration}'
        topology = 'pair'
        measure.ports = [['b', 'a']]
        workload = [{{ kind = 'replay', file = 'trace', speed = {speed:?} }}]"
    );
    intercrop_sim::run(Scenario::parse(&directory.path().join("test.toml"), &text)?)
}

#[test]
fn every_form_of_capture_replays_the_same_packets() {
    let expected = replay(&pcapng(), "1ms", 1.0).unwrap();
    let counts = ["replay.received_packets", "network.delivered_bytes", "replay.skipped_frames"]
        .map(|name| expected.get(name));
    assert_eq!(counts, [5.0, 5100.0, 1.0]);
    assert_near(expected.get("port.b.a.busy_percent"), 100.0 * 138.0 * 8.0 / 1e8, 1e-9);
    let tagged = [&[0; 12][..], &[0x81, 0, 0, 5, 8, 0]].concat();
    let (cooked, cooked_2) = ([&[0; 14][..], &[8, 0]].concat(), [&[8, 0], &[0; 18][..]].concat());
    for (link, header) in
        [(DataLink::ETHERNET, tagged), (DataLink::LINUX_SLL, cooked), (DataLink::LINUX_SLL2, cooked_2)]
    {
        for resolution in [PcapTsResolution::MicroSecond, PcapTsResolution::NanoSecond] {
            assert_eq!(replay(&pcap(link, &header, resolution), "1ms", 1.0).unwrap(), expected, "{link:?}");
        }
    }
}

#[test]
fn a_capture_keeps_its_times_and_says_what_was_left_out() {
    let sent = |results: Results| (results.get("replay.sent_packets"), results.warnings.len());
    assert_eq!(sent(replay(&pcapng(), "15us", 1.0).unwrap()), (4.0, 1));
    assert_eq!(sent(replay(&pcapng(), "15us", 2.0).unwrap()), (5.0, 0));
    assert_eq!(sent(replay(&pcapng()[..pcapng().len() - 5], "1ms", 1.0).unwrap()), (5.0, 1));
    let error = format!("{:#}", replay(&pcapng(), "1ms", 1e300).unwrap_err());
    assert!(error.contains("speed is 1e300;"), "{error}");
    let wireless = pcap(DataLink::IEEE802_11, &[], PcapTsResolution::MicroSecond);
    for (file, cause) in [
        (&b"\x1f\x8b\x08\x00"[..], "compressed"),
        (b"time,size", "neither"),
        (b"", "empty"),
        (&wireless, "link type"),
    ] {
        let error = format!("{:#}", replay(file, "1ms", 1.0).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn packets_out_of_time_order_are_counted_in_a_warning() {
    const HEADER_BYTES: usize = 24;
    let once = pcap(DataLink::RAW, &[], PcapTsResolution::MicroSecond);
    let warnings = replay(&[&once[..], &once[HEADER_BYTES..]].concat(), "1ms", 1.0).unwrap().warnings;
    assert!(warnings.iter().any(|text| text.contains("2 packets are out of time order")), "{warnings:?}");
}

#[test]
fn a_link_type_may_say_that_frames_have_checksums() {
    let play = |link| replay(&pcap(link, &[], PcapTsResolution::MicroSecond), "1ms", 1.0).unwrap();
    assert_eq!(play(DataLink::from(0x4400_0000 | u32::from(DataLink::RAW))), play(DataLink::RAW));
}

proptest! {
    #![proptest_config(quick())]

    #[test]
    fn a_damaged_capture_is_played_or_refused(is_next: bool, damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..6)) {
        let mut capture = if is_next { pcapng() } else { pcap(DataLink::RAW, &[], PcapTsResolution::MicroSecond) };
        damage.iter().for_each(|(place, byte)| *place.get_mut(&mut capture) = *byte);
        match replay(&capture, "1ms", 1.0) {
            Ok(results) => prop_assert!(results.get("replay.sent_packets") >= 1.0),
            Err(error) => prop_assert!(format!("{error:#}").contains("trace"), "{error:#}"),
        }
    }

    #[test]
    fn an_accepted_distribution_draws_rising_sizes(text in "([0-9]{1,4}[ ,;\t](0\\.[0-9]|[a-z%.]{0,2})\n){0,3}9999 1") {
        if let Ok(sizes) = Sizes::parse(&text) {
            let drawn: Vec<_> = (0..=20).map(|step| sizes.at(f64::from(step) / 20.0)).collect();
            prop_assert!(drawn.is_sorted() && drawn[0] >= 1 && drawn[20] == 9999, "{drawn:?}");
        }
    }
}
