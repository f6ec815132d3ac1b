//! The per-packet logic, and the formats that later releases must go on reading.

use std::fs;
use std::hash::Hasher;

use intercrop_snapshot::protocol::messages::{Control, Reply, Report, Request};
use intercrop_snapshot::protocol::{Gate, Secret, Signal, WINDOW};
use intercrop_snapshot::store::{self, Entry, Writer};
use intercrop_snapshot::{Snapshot, abi};
use proptest::prelude::*;
use siphasher::sip::SipHasher24;

const SECRET: Secret = Secret { epoch: 0x0102_0304_0506_0708, key: [1, 2] };
const LINE: &str = r#"{"version":1,"group":"shop","epoch":"00000000000000ff","number":7,"time":"2026-01-02T03:04:05.000006Z","mode":"mark","outcome":"accepted","spread_ns":21000,"tau_min_ns":1000000,"gateways":[{"address":"10.0.0.1","raised_ns":5}],"exempt":[{"from":"10.9.0.0/16","from_port":5432}],"hosts":[{"address":"10.0.1.1","membership":1}],"members":[{"name":"a","incarnation":9,"host":"10.0.1.1","pid":4,"separate":true,"pause_ns":900,"encoding":"json","state":{"n": 1e400}}],"in_flight":[{"from":9,"encoding":"base64","message":"/wA="}]}"#;

fn entries(bytes: &[u8]) -> Vec<Entry> {
    store::read(bytes).map(Result::unwrap).collect()
}

fn line_of(snapshot: &Snapshot) -> Vec<u8> {
    let mut line = Vec::new();
    store::encode(snapshot, &mut line);
    line
}

#[test]
fn an_init_is_as_documented_and_only_its_own_epoch_answers_it() {
    let init = Signal::init(SECRET, 3, 0x1_0000_0002);
    let head =
        [[1, 1, 0, 3, 0, 0, 0, 0], [1, 2, 3, 4, 5, 6, 7, 8], [0, 0, 0, 1, 0, 0, 0, 2], [0; 8]].concat();
    let mut hasher = SipHasher24::new_with_keys(1, 2);
    hasher.write(&head);
    assert_eq!(init.0[..], [head, hasher.finish().to_le_bytes().into()].concat());

    let mut gate = abi::gate { duties: abi::DUTY_ANSWER.into(), ..Default::default() };
    for bit in 0..8 * init.0.len() {
        let mut forged = init;
        forged.0[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(Gate::new(&mut gate).answer(SECRET, forged, 0), None);
    }
    assert_eq!(
        (Gate::new(&mut gate).answer(Secret { key: [1, 3], ..SECRET }, init, 0), gate.word),
        (None, 0)
    );
    let ack = Gate::new(&mut gate).answer(SECRET, init, 99).unwrap();
    assert_eq!((ack.as_ack(SECRET), gate.word), (Some((0x1_0000_0002, 99)), 0x1_0000_0002));
    // Neither passes for the other, so a reflection gains nothing.
    assert_eq!((init.as_ack(SECRET), Gate::new(&mut gate).answer(SECRET, ack, 0)), (None, None));
}

#[test]
fn messages_are_as_documented() {
    let open = Request::Open { epoch: 300, base: 2, control: Some(Control::Polling) };
    assert_eq!(postcard::to_allocvec(&open).unwrap(), [1, 0xac, 2, 2, 1, 1]);
    let (state, mail) = (b"hi".to_vec().into(), Default::default());
    let fin = Reply::Member(Report::Recorded { incarnation: 9, after: 1, upto: 2, pause_ns: 3, state, mail });
    assert_eq!(postcard::from_bytes::<Reply>(&[4, 1, 9, 1, 2, 3, 2, b'h', b'i', 0]).unwrap(), fin);
}

#[test]
fn a_stored_line_is_read_and_written_exactly() {
    let snapshot: Snapshot = serde_json::from_str(LINE).unwrap();
    assert_eq!(snapshot.members[0].state.as_bytes(), br#"{"n": 1e400}"#);
    assert_eq!((snapshot.in_flight[0].message.as_bytes(), &snapshot.rejection), (&[0xff, 0][..], &None));
    assert_eq!(line_of(&snapshot), format!("{LINE}\n").as_bytes());

    let (later, wider) = (LINE.replacen(":1,", ":2,", 1), LINE.replacen(",", ",\"new\":[1],", 1));
    let file = format!("\u{feff}{LINE}\r\n\r\n{later}\n{{]\n\t{wider}\n{}", &LINE[..50]);
    let [
        Entry::Snapshot(first, _),
        Entry::Unreadable { line: 3, reason },
        Entry::Unreadable { line: 4, .. },
        Entry::Snapshot(second, _),
        Entry::Torn { line: 6 },
    ] = &entries(file.as_bytes())[..]
    else {
        panic!("{:?}", entries(file.as_bytes()))
    };
    assert!(**first == snapshot && first == second && reason.contains("version 2"));
}

#[test]
fn a_crash_at_any_byte_costs_only_its_own_line() {
    let (folder, line) = (tempfile::tempdir().unwrap(), format!("{LINE}\n"));
    let (path, both) = (folder.path().join("out"), line.repeat(2));
    for length in (0..both.len())
        .filter(|length| !(15..line.len() - 3).contains(&(length % line.len())) || length % 97 == 0)
    {
        fs::write(&path, &both[..length]).unwrap();
        Writer::open(&path).unwrap().append(line.as_bytes()).unwrap();
        assert_eq!(
            fs::read_to_string(&path).unwrap(),
            line.repeat((length + 1) / line.len() + 1),
            "at {length}"
        );
    }
    let _first = Writer::open(&path).unwrap();
    assert!(format!("{:#}", Writer::open(&path).err().unwrap()).contains("another process"));
}

#[test]
fn lines_that_end_in_bare_returns_are_not_taken_for_a_torn_one() {
    let (file, text) = (tempfile::NamedTempFile::new().unwrap(), format!("{LINE}\r").repeat(2));
    fs::write(&file, &text).unwrap();
    let refusal = Writer::open(file.path()).err().map(|error| format!("{error:#}"));
    assert_eq!(fs::read_to_string(&file).unwrap(), text);
    assert!(refusal.unwrap().contains("CR alone"));
    assert!(
        matches!(&entries(text.as_bytes())[..], [Entry::Unreadable { reason, .. }] if reason.contains("CR alone"))
    );
}

#[test]
fn a_file_of_another_kind_is_left_as_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out");
    let image = [&[0; 1024][..], b"a disk's\nimage"].concat();
    for other in [&br#"{"version":"1.0.2","name":"a package"}"#[..], br#"{"version":3,"sources":[]}"#, &image]
    {
        fs::write(&path, other).unwrap();
        let refusal = Writer::open(&path).err().map(|error| format!("{error:#}"));
        assert_eq!(fs::read(&path).unwrap(), other);
        assert!(refusal.unwrap().contains("holds something else"));
    }
    // What a crash can leave of a new file: its length, and no content.
    fs::write(&path, [0; 1024]).unwrap();
    Writer::open(&path).unwrap();
    assert_eq!(fs::read(&path).unwrap(), b"");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(5), ..Default::default() })]

    #[test]
    fn any_state_comes_back_from_its_line(
        state in prop_oneof![
            any::<Vec<u8>>(),
            r#"[ \n]?(\[[ \n]?1\]|"\\ud800"|"\\\\"|null|\{"a":"\["\}|.{0,9})[ \n]?"#.prop_map(String::into_bytes),
            (0..300usize).prop_map(|depth| ("[".repeat(depth) + &"]".repeat(depth)).into_bytes()),
        ],
    ) {
        let mut snapshot: Snapshot = serde_json::from_str(&LINE.replace("1e400", "1")).unwrap();
        snapshot.members[0].state = state.into();
        let line = line_of(&snapshot);
        prop_assert!(matches!(&entries(&line)[..], [Entry::Snapshot(read, _)] if **read == snapshot), "{snapshot:?}");
        prop_assert!(serde_json::from_slice::<serde_json::Value>(&line).is_ok());
    }

    #[test]
    fn no_damage_to_a_line_or_a_message_panics(at in 1..LINE.len(), noise in any::<Vec<u8>>()) {
        let damaged = [&LINE.as_bytes()[..at], &noise, &LINE.as_bytes()[at..], b"\n", LINE.as_bytes()].concat();
        prop_assert!(matches!(entries(&damaged).last(), Some(Entry::Snapshot(..))));
        let _ = (postcard::from_bytes::<Request>(&noise), postcard::from_bytes::<Reply>(&noise));
    }

    /// Against plain arithmetic on whole numbers, around the place where marks wrap.
    #[test]
    fn a_mark_of_the_epoch_raises_the_word_and_any_other_is_a_bypass(
        base in (1u64 << 32) - 40_000..(1 << 32) + 10,
        progress in 0..40_000u64,
        distance in prop_oneof![-50_000..50_000i64, -2..3i64, WINDOW as i64 - 1..WINDOW as i64 + 2],
    ) {
        let (word, duties) = (if progress == 0 { 0 } else { base + progress }, (abi::DUTY_HEAR | abi::DUTY_WATCH_OUTSIDE).into());
        let (mut gate, number) = (abi::gate { word, base, duties, ..Default::default() }, (base + progress).strict_add_signed(distance));
        Gate::new(&mut gate).arrive(Some(number as u32), false);
        let is_ours = (base..=base + progress + WINDOW).contains(&number);
        prop_assert_eq!((gate.word, gate.bypasses), (if is_ours && distance > 0 { number } else { word }, u64::from(!is_ours)));
    }

    #[test]
    fn a_row_gives_its_count_at_a_cut_or_admits_that_it_cannot(steps in prop::collection::vec(0..3u64, 0..20)) {
        let (mut history, mut numbers) = (abi::history::default(), vec![]);
        for step in steps {
            numbers.push(numbers.last().unwrap_or(&0) + step);
            let packet = abi::tally { number: numbers[numbers.len() - 1], packets_in: 1, ..Default::default() };
            abi::snapshot_add_to_history(&mut history, &packet);
        }
        let last = *numbers.last().unwrap_or(&0);
        for cut in 1..=last + 1 {
            match abi::snapshot_history_at(&history, cut) {
                Some(tally) => prop_assert_eq!(tally.packets_in as usize, numbers.iter().filter(|number| **number < cut).count()),
                None => prop_assert!(cut + u64::from(abi::ROW_DEPTH) <= last),
            }
        }
    }
}
