use intercrop_weave::config::Section;
use intercrop_weave::event::Cause::*;
use intercrop_weave::event::Direction;
use intercrop_weave::event::LinkState::*;

use crate::*;

#[test]
fn a_cut_is_suspect_within_four_ticks_and_down_within_a_tenth_of_a_second() {
    for seed in 0..20 {
        let mut network = pair(seed);
        run_with_traffic(&mut network, &[0, 1], us(20), us(1_000 + 37 * seed));
        let cut_at = network.now();
        network.set_loss(0, None, 1.0);
        network.run_for(ms(200));
        for node in 0..2 {
            let events = network.take_events(node);
            let [suspect, down] = &events[..] else { panic!("seed {seed}: {events:?}") };
            assert_eq!(
                [(suspect.state, suspect.cause), (down.state, down.cause)],
                [(Suspect, PeerSilent), (Down, PeerSilent)]
            );
            assert!(suspect.monotonic_ns - cut_at <= 4 * TICK, "seed {seed}");
            assert!(down.monotonic_ns - cut_at <= 100_000_000, "seed {seed}");
        }
    }
}

#[test]
fn both_ends_leave_a_one_way_link_at_once_though_the_good_direction_has_no_gap() {
    let mut network = pair(1);
    network.set_loss(0, Some(0), 1.0);
    run_with_traffic(&mut network, &[0, 1], us(10), ms(200));

    let (sender, deaf) = (network.take_events(0), network.take_events(1));
    assert_eq!(sender[0].monotonic_ns - deaf[0].monotonic_ns, 1_000, "the news takes only the wire's delay");
    let verdict = |node| {
        let link = link(&network, node);
        (link.state, link.cause, link.inbound, link.outbound)
    };
    assert_eq!(verdict(0), (Down, PeerDeaf, Direction::Up, Direction::Down));
    assert_eq!(verdict(1), (Down, PeerSilent, Direction::Down, Direction::Unknown));
}

#[test]
fn news_gets_through_a_direction_that_loses_half_of_it() {
    for seed in 0..20 {
        let mut network = pair_with(seed, [without_threshold(), without_threshold()]);
        network.set_loss(0, Some(0), 1.0);
        network.set_loss(0, Some(1), 0.5);
        run_with_traffic(&mut network, &[1], us(10), ms(60));
        assert_eq!(changes(&mut network, 0), [(Suspect, PeerDeaf)], "seed {seed}");
    }
}

#[test]
fn a_brief_silence_clears_after_a_few_ticks_and_is_no_failure() {
    let mut network = pair(1);
    network.set_loss(0, None, 1.0);
    network.run_for(ms(20));
    network.set_loss(0, None, 0.0);
    network.run_for(us(2 * 250));
    assert_eq!(link(&network, 0).state, Suspect);
    network.run_for(us(4 * 250));
    assert_eq!(changes(&mut network, 0), [(Suspect, PeerSilent), (Up, Recovered)]);
    assert_eq!(link(&network, 0).downs, 0);
}

/// Cuts the wire until it is down, heals it, and returns the whole seconds that it takes to come back.
fn flap(network: &mut Network) -> u64 {
    network.set_loss(0, None, 1.0);
    network.run_for(ms(150));
    network.set_loss(0, None, 0.0);
    let healed_at = network.now();
    while link(network, 0).state == Down && network.now() - healed_at < 100_000_000_000 {
        network.run_for(ms(100));
    }
    (network.now() - healed_at) / 1_000_000_000
}

#[test]
fn a_link_returns_slowly_backs_off_on_flaps_and_is_forgiven() {
    let mut network = pair_with(1, [with_tick(ms(2)), with_tick(ms(2))]);
    assert_eq!([(); 8].map(|()| flap(&mut network)), [1, 2, 4, 8, 16, 32, 64, 64]);
    network.run_for(ms(61_000));
    assert_eq!(flap(&mut network), 1);
    assert_eq!(link(&network, 0).downs, 9);
}

#[test]
fn a_link_that_is_held_down_says_when_it_will_return() {
    let mut network = pair(1);
    network.set_loss(0, None, 1.0);
    network.run_for(ms(150));
    assert_eq!(link(&network, 0).returns_in_ns, None);
    network.set_loss(0, None, 0.0);
    network.run_for(ms(300));
    let wait_ms = link(&network, 0).returns_in_ns.unwrap() / 1_000_000;
    network.run_for(ms(wait_ms - 2));
    assert_eq!(link(&network, 0).state, Down);
    network.run_for(ms(4));
    assert_eq!(link(&network, 0).state, Up);
}

#[test]
fn a_link_recovers_unaided_from_an_hour_long_cut() {
    let mut network = pair(1);
    network.set_loss(0, None, 1.0);
    network.run_for(ms(3_600_000));
    network.set_loss(0, None, 0.0);
    network.run_for(ms(1_200));
    assert_eq!(changes(&mut network, 0), [(Suspect, PeerSilent), (Down, PeerSilent), (Up, Recovered)]);
}

#[test]
fn a_pause_of_the_whole_machine_blames_nobody() {
    let mut network = pair(1);
    (0..2).for_each(|node| network.pause(node, ms(5_000)));
    network.run_for(ms(6_000));
    assert_eq!([changes(&mut network, 0), changes(&mut network, 1)], [[], []]);
    assert_eq!(network.status(0).clock.late_ticks, 1);
}

#[test]
fn a_node_that_alone_was_paused_owns_up_and_recovers() {
    let mut network = pair(1);
    network.pause(0, ms(500));
    network.run_for(ms(2_000));
    assert_eq!(changes(&mut network, 0), [(Suspect, RanLate), (Down, RanLate), (Up, Recovered)]);
    assert_eq!(changes(&mut network, 1), [(Suspect, PeerSilent), (Down, PeerSilent), (Up, Recovered)]);
}

#[test]
fn reordered_news_never_leaves_a_stale_verdict() {
    for seed in 0..20 {
        let mut network =
            pair_with(seed, [(); 2].map(|()| Section { adaptive: Some(false), ..Section::default() }));
        network.set_delay(0, us(1), ms(3));
        network.set_loss(0, None, 0.3);
        network.run_for(ms(300));
        network.set_delay(0, us(1), us(0));
        network.set_loss(0, None, 0.0);
        network.run_for(ms(20));
        for node in 0..2 {
            let link = link(&network, node);
            assert!(link.suspects > 0, "seed {seed} must be rough enough to matter");
            assert_eq!((link.state, link.downs), (Up, 0), "seed {seed}");
        }
    }
}

/// The share of a second that the link is suspect, when its sender keeps stalling for 1.5 ms.
fn suspect_share_under_stalls(network: &mut Network) -> f64 {
    let before = link(network, 1).suspect_ns;
    for _ in 0..250 {
        network.pause(0, us(1_500));
        network.run_for(ms(4));
    }
    (link(network, 1).suspect_ns - before) as f64 / 1e9
}

#[test]
fn constant_false_alarms_stretch_the_tick_until_they_stop() {
    let mut network = pair(1);
    suspect_share_under_stalls(&mut network);
    assert_eq!(suspect_share_under_stalls(&mut network), 0.0);
    assert!(link(&network, 1).stretched);
    network.run_for(ms(61_000));
    assert_eq!((link(&network, 1).stretched, u64::from(link(&network, 1).tick_ns)), (false, TICK));

    let mut fixed = pair_with(1, [(); 2].map(|()| Section { adaptive: Some(false), ..Section::default() }));
    suspect_share_under_stalls(&mut fixed);
    assert!(suspect_share_under_stalls(&mut fixed) > 0.2);
}

#[test]
fn chatter_from_a_box_on_a_cut_wire_neither_delays_down_nor_ends_it() {
    let mut network = pair(1);
    network.set_loss(0, None, 1.0);
    for _ in 0..10_000 {
        network.run_for(ms(3));
        network.hear_stray_frame(0, 0);
    }
    assert_eq!(changes(&mut network, 0), [(Suspect, PeerSilent), (Down, PeerSilent)]);
}

#[test]
fn a_link_that_comes_back_losing_half_its_frames_stays_down_at_both_ends() {
    let mut network = pair_with(1, [without_threshold(), without_threshold()]);
    network.set_loss(0, None, 1.0);
    network.run_for(ms(200));
    network.set_loss(0, Some(0), 0.5);
    network.set_loss(0, Some(1), 0.0);
    network.run_for(ms(10_000));
    for node in 0..2 {
        assert_eq!(changes(&mut network, node), [(Suspect, PeerSilent), (Down, PeerSilent)]);
    }
}
