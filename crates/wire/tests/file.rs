use std::path::Path;

use intercrop_wire::Span;
use intercrop_wire::file::{read_source, read_text, read_toml};
use serde::Deserialize;

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Sample {
    tick: Span,
}

fn read(bytes: &[u8]) -> Result<Sample, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    read_toml(file.path()).map_err(|error| error.to_string().replace(file.path().to_str().unwrap(), "FILE"))
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let text = "\u{feff}# note\r\n\ttick\t= \"250 µs\"\r\n";
    let little: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for bytes in [text.as_bytes(), &little, &big, b"# old Mac\rtick = '250us'"] {
        assert_eq!(read(bytes), Ok(Sample { tick: Span::from_micros(250) }));
    }
}

#[test]
fn a_mistake_is_one_line_that_names_its_place() {
    assert_eq!(
        read(b"\n\ntick = 250\n").unwrap_err(),
        r#"FILE:3: "250" needs a unit, such as 250us, 5ms or 2s (in `tick = 250`)"#
    );
    assert!(read(b"tock = '1s'").unwrap_err().starts_with("FILE:1: unknown field `tock`, expected `tick`"));
}

#[test]
fn an_endless_file_is_refused_at_the_limit() {
    let error = read_toml::<Sample>(Path::new("/dev/zero")).unwrap_err();
    assert!(error.to_string().contains("limit of 1 MiB"), "{error}");
}

#[test]
fn files_joined_with_their_byte_order_marks_read_as_one() {
    let joined = "\u{feff}# one\r\n\u{feff}tick = '250us'\r\n";
    assert_eq!(read(joined.as_bytes()), Ok(Sample { tick: Span::from_micros(250) }));
}

#[test]
fn another_encoding_is_refused_and_never_read_as_other_text() {
    let key = "0123456789abcdef".chars().map(u32::from);
    let unmarked: Vec<u8> = key.clone().flat_map(|unit| (unit as u16).to_le_bytes()).collect();
    let utf32: Vec<u8> = [0xfeff].into_iter().chain(key).flat_map(u32::to_le_bytes).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    for bytes in [&unmarked[..], &utf32, b"\xff\xfea\0b"] {
        std::fs::write(&file, bytes).unwrap();
        for outcome in [read_text(file.path()), read_source(file.path())] {
            assert!(outcome.unwrap_err().to_string().ends_with("save it as UTF-8"), "{bytes:?}");
        }
    }
    std::fs::write(&file, "# a stray zero\0\n").unwrap();
    assert!(read_text(file.path()).and(read_source(file.path())).is_ok());
    assert_eq!(
        read(b"# Latin-1\ntick = '250 \xb5s'").unwrap_err(),
        "cannot read FILE: line 2 is not UTF-8 text; save it as UTF-8"
    );
}

#[test]
fn a_pasted_character_that_breaks_a_line_is_named() {
    for (text, hint) in [
        ("tick =\u{a0}'1s'", "a no-break space, U+00A0: type a plain space"),
        ("\u{a0}tick = '1s'", "a no-break space, U+00A0: type a plain space"),
        ("tick = \u{201c}1s\u{201d}", "a curly quote, U+201C: type a straight one"),
        ("tick = '1s\u{200b}'", "an invisible character, U+200B: delete it"),
        ("tick = 1 # it\u{2019}s short", "short`)"),
    ] {
        let error = read(text.as_bytes()).unwrap_err();
        assert!(error.ends_with(hint), "{error}");
    }
}
