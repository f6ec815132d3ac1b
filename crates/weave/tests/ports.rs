use intercrop_linux::{Framing, Link};
use intercrop_weave::config::Section;
use intercrop_weave::port::objection;

#[test]
fn a_bundle_is_refused_and_its_member_is_not() {
    let config = Section { links: vec!["a".into()], ..Section::default() }.resolve().unwrap();
    let verdict = |kind: Option<&str>, master| {
        let link = Link {
            index: 2,
            name: "a".into(),
            kind: kind.map(String::from),
            framing: Framing::Ethernet,
            mac: Some([2; 6]),
            mtu: 1500,
            admin_up: true,
            carrier: true,
            loopback: false,
            master,
            group: 0,
            gso_max_size: 65_536,
        };
        objection(&config.links[0], &link)
    };
    for kind in ["bond", "team"] {
        assert!(verdict(Some(kind), None).unwrap().contains("weave each member"));
    }
    assert_eq!(verdict(None, Some(3)), None);
}
