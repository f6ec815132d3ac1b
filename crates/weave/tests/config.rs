use intercrop_weave::config::{Config, Section};
use intercrop_wire::Span;
use intercrop_wire::file::parse_toml;

fn resolve(text: &str) -> Result<Config, String> {
    let section: Section = parse_toml("test", text).map_err(|error| error.to_string())?;
    section.resolve().map_err(|error| error.to_string())
}

#[test]
fn a_link_takes_its_own_keys_then_the_sections_then_the_defaults() {
    let config =
        resolve("links = ['a', 'b']\ntick = '1ms'\n[link.b]\ntick = '2ms'\n[link.c]\npeer = 'fe80::1'")
            .unwrap();
    let ticks: Vec<_> = config.links.iter().map(|link| (link.name.as_str(), link.tick)).collect();
    assert_eq!(
        ticks,
        [("a", Span::from_millis(1)), ("b", Span::from_millis(2)), ("c", Span::from_millis(1))]
    );
    assert_eq!(config.links[0].down_after, Span::from_millis(75));
    assert_eq!(config.links[0].low_power_after, None);
    assert_eq!(config.links[2].udp.map(|udp| udp.port), Some(8885));
}

#[test]
fn each_mistake_is_named() {
    let many = format!("links = {:?}", (0..257).map(|n| format!("e{n}")).collect::<Vec<_>>());
    let limit = |keys: &str| format!("links = ['a']\n[[limit]]\nname = 'all'\n{keys}");
    for (text, expected) in [
        ("", "names no link"),
        ("links = ['a', 'a']", r#"link "a" is named twice"#),
        ("links = ['a b']", "cannot be the name of an interface"),
        ("links = ['a']\ntick = '1ns'", "tick must be from 20 µs to 1 s, not 1 ns"),
        ("[link.a]\ntick = '1h'", r#"link "a": tick must be from"#),
        ("[link.a]\nsuspect-ticks = 1", "suspect-ticks must be from 3 to 1000"),
        ("[link.a]\nobserve = true", "unknown field `observe`"),
        ("links = ['a']\npeer = '192.0.2.1'", "unknown field `peer`"),
        ("[link.a]\nlocal = '192.0.2.1'", "need a peer address"),
        ("[link.a]\npeer = '224.0.0.1'", "give a unicast address"),
        ("[link.a]\npeer = '192.0.2.1'\nlocal = '2001:db8::1'", "of one family"),
        ("[link.a]\nrate = '9600bit'", "rate must be from"),
        ("[link.a]\nasymmetry = '-2s'", "asymmetry must be at most 1 s"),
        ("[link.a]\nasymmetry = 300", "unit"),
        ("links = ['a']\n[time]\npriority = 3", "need root = true"),
        ("links = ['a']\n[time]\nroot = true\npriority = 256", "priority must be from 1 to 255"),
        ("links = ['a']\n[time]\nchrony-socket = ''", "1 to 107 bytes"),
        ("links = ['a']\nload-aware = 'speed'", r#""speed" is no metric"#),
        ("links = ['a']\nload-aware = 1", "expected true, false"),
        ("links = ['a']\nload-aware = true\nobserve = true", "which observe forbids"),
        ("load-aware = 'loss'\n[link.a]\ncount-loss = false", "needs count-loss"),
        ("links = ['a']\nflowlet-gap = '2s'", "flowlet-gap must be from 20 µs to 1 s"),
        (&limit("rate = '1kbit'\ninterfaces = ['b']"), r#"limit "all": rate must be from 64 kbit/s"#),
        (&limit("rate = '1G'\ninterfaces = []"), "name where its packets arrive"),
        (&limit("rate = '1G'\ninterfaces = ['b']\nfrom = []"), "leave it out to match all"),
        (&limit("rate = '1G'\ninterfaces = ['b']\nto = ['10.0.0.0/33']"), "10.0.0.0/33"),
        (&limit("rate = '1G'\ninterfaces = ['b']\nfrom = ['::1']\nto = ['10.0.0.1']"), "no family in common"),
        (&limit(&format!("rate = '1G'\ninterfaces = {:?}", ["b"; 129])), "258 combinations"),
        ("links = ['a']\n[limit]\nname = 'all'", "[[weave.limit]], in double brackets"),
        ("links = ['a']\nlimit = '1G'", "expected a [[weave.limit]] table"),
        (&many, "at most 256"),
    ] {
        let error = resolve(text).unwrap_err();
        assert!(error.contains(expected) && !error.contains('\n'), "{text:?} gave {error:?}");
    }
}
