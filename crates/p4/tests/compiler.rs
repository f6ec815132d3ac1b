//! What the compiler accepts, what it says about the rest, and that no text breaks it.

use std::fs;
use std::path::Path;

use fastrand::Rng;
use intercrop_p4::control::Controller;
use intercrop_p4::eval::Evaluator;
use intercrop_p4::{Options, compile, emit, stf};

const BASE: &str =
    "header_type t { fields { a : 8; b : 8; } } header t h; parser start { extract(h); return ingress; }\n";
const INGRESS: &str = "control ingress { }\n";

/// Whether it compiles, and all that is printed.
fn check_at(path: &Path, text: &str, options: &Options) -> (bool, String) {
    let (program, mut report) = compile(path, text, options);
    let compiles = program.is_some_and(|program| emit::generate(&program, &mut report).is_some());
    assert_eq!(compiles, report.errors() == 0, "{report}\n{text:.2000}");
    (compiles, report.to_string())
}

fn check(text: &str) -> (bool, String) {
    check_at(Path::new("t.p4"), text, &Options::default())
}

fn run(text: &str, script: &str) {
    let (program, report) = compile(Path::new("t.p4"), text, &Options::default());
    let program = std::sync::Arc::new(program.unwrap_or_else(|| panic!("{report}\n{text}")));
    let outcome =
        stf::run(&mut Controller::new(program.clone(), Evaluator::new(program, 0)).unwrap(), "t.stf", script)
            .unwrap();
    assert!(outcome.differences.is_empty(), "{text}\n{}", outcome.differences.join("\n"));
}

#[test]
fn one_run_reports_each_mistake_through_includes_and_macros() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("macros.p4"), "#define BUMP(field) add_to_feild(field, 1)\nheader u g;\n")
        .unwrap();
    let text = format!(
        "{BASE}#include \"macros.p4\"\naction go() {{\n\tBUMP(h.a);\n\tmodify_field(h.c, 1);\n}}\n{INGRESS}"
    );
    let (_, printed) = check_at(&folder.path().join("main.p4"), &text, &Options::default());
    let expected = "\
main.p4:5:17: error: there is no field of `h` named `c`
     modify_field(h.c, 1);
                    ^
  hint: did you mean `a`?
macros.p4:1:21: error: there is no action or primitive `add_to_feild`
    #define BUMP(field) add_to_feild(field, 1)
                        ^^^^^^^^^^^^
  in macro `BUMP`, used at main.p4:4
  hint: did you mean `add_to_field`?
macros.p4:2:8: error: there is no header type `u`
    header u g;
           ^
  included from main.p4:2
  hint: did you mean `t`?
";
    assert_eq!(printed.replace(&format!("{}/", folder.path().display()), ""), expected);
}

#[test]
fn syntax_errors_in_several_places_are_all_reported() {
    let (_, printed) = check(&format!(
        "{BASE}action a() {{ drop()\n}}\ntabel x {{ }}\naction b() {{ add(h.a, , 1); no_op(; }}\ncontrol ingress {{"
    ));
    let lines: Vec<_> =
        printed.lines().filter_map(|line| line.strip_prefix("t.p4:")?.split(':').next()).collect();
    assert_eq!(lines, ["2", "4", "5", "5", "6"], "{printed}");
}

#[test]
fn each_rule_has_its_error() {
    let listed = |body: &str| format!("action x() {{ {body} }} table y {{ actions {{ x; }} }}");
    for (text, complaint) in [
        ("header t h;".into(), "`h` is declared twice"),
        ("header_type v { fields { a : *; } }".into(), "has a `*` field but no length"),
        ("header_type v { fields { a : *; b : *; } length : 1; }".into(), "several `*` fields"),
        ("header_type v { fields { n : 8; a : *; } length : n; } metadata v m;".into(), "metadata cannot have a variable length"),
        ("header_type v { fields { a : 3; } } header v g; parser p { extract(g); return ingress; }".into(), "whole bytes"),
        ("header_type v { fields { a : 50000; } }".into(), "from 1 to 32768"),
        ("parser p { return select(latest.a) { default : ingress; } }".into(), "nothing has been extracted"),
        ("parser p { return nowhere; }".into(), "no parser state or control `nowhere`"),
        ("parser ingress { return start; }".into(), "both a parser state and a control"),
        ("metadata t m; parser p { extract(m); return ingress; }".into(), "this is metadata"),
        ("parser_value_set s; parser p { return select(h.a) { s : q; } } parser q { return select(h.a, h.b) { s : p; } }".into(), "8 bits elsewhere"),
        ("action x() { y(); } action y() { x(); }".into(), "refers to itself"),
        ("control c { c(); }".into(), "refers to itself"),
        ("field_list l { l; }".into(), "refers to itself"),
        (listed("add(h.a, 1);"), "takes 3 arguments, not 2"),
        (listed("modify_field(3, 1);"), "expected a field"),
        (listed("push(h, 1);"), "not a header stack"),
        (listed("count(c, 0);") + "counter c { type : packets; direct : y; }", "is direct"),
        (listed("count(c, 0);") + "table z { actions { x; } } counter c { type : bytes; static : z; instance_count : 1; }", "static to table `z`"),
        (listed("copy_header(h, g);") + "header_type v { fields { a : 8; } } header v g;", "copies a `v` to a `t`"),
        (listed("remove_header(s[2]);") + "header t s[2];", "from 0 to 1"),
        (listed("e.go();") + "extern_type k { method go(); } extern k e;", "does not implement the extern type `k`"),
        (listed("") + "meter m { type : bytes; direct : y; }", "has no `result`"),
        (listed("") + "control c { apply(y) { hit { } x { } } }", "cannot be mixed"),
        (listed("") + "control c { apply(y) { drop { } } }", "no action of table `y` named `drop`"),
        ("table y { reads { h : exact; } actions { no_op; } }".into(), "`h` is not a value"),
        ("table y { reads { h.a : fuzzy; } actions { no_op; } }".into(), "not a match kind"),
        ("table y { sise : 3; }".into(), "did you mean `size`?"),
        ("counter c { type : packets; }".into(), "has no size"),
        ("register r { width : 64; instance_count : 1 << 28; }".into(), "take 2048 MiB, and the limit is 240"),
        ("header_type v { fields { a : 4096; } } header v g[100];".into(), "the limit is 32768"),
        ("#include \"absent.p4\"\n".into(), "cannot find the include"),
        ("#if 1 / 0\n#endif\n".into(), "cannot be evaluated"),
        ("#ifdef X\n".into(), "never ends"),
        ("#error not for this switch\n".into(), "#error not for this switch"),
    ] {
        let (compiles, printed) = check(&format!("{BASE}{INGRESS}{text}"));
        assert!(!compiles && printed.contains(complaint) && printed.starts_with("t.p4:3:"), "{text}\n{printed}");
    }
}

#[test]
fn p4_16_gets_one_sentence() {
    for text in [
        "#include <core.p4>\n#include <v1model.p4>\nconst bit<8> X = 1;",
        "header h { bit<8> a; } control c(inout h x) { apply { } }",
    ] {
        assert_eq!(check(text), (false, "error: t.p4 is P4-16, and this compiler takes only P4-14\n".into()));
    }
}

#[test]
fn the_preprocessor_is_cs() {
    let value = |macros: &str, expression: &str| {
        format!(
            "{BASE}{macros}\naction x() {{ h.a = {expression}; }} table y {{ actions {{ x; }} default_action : x; }} control ingress {{ apply(y); }}"
        )
    };
    for (macros, expression) in [
        ("#define A B\n#define B 42", "A"),
        ("#define TWICE(x) ((x) + (x))\n#define CALL TWICE", "CALL(TWICE(10) + 1)"),
        ("#define JOIN(a, b) a ## b\n#define X2 40", "JOIN(X, 2) + JOIN(, 2)"),
        ("#define b b + 41", "h.b"),
        ("#define SUM(a, ...) a + FIRST(__VA_ARGS__)\n#define FIRST(a, b) a", "SUM(40, 2, 9)"),
        ("#define V 42 // a comment \\\n goes on", "V"),
        ("#define LONG 40 \\\n + /* a\ncomment */ 2 // another", "LONG"),
        (
            "#if 0\n#error it's skipped\n#if 1\n#else\n#endif\n#elif defined(NO) || !defined NO && 010 == 8\n#define V 42\n#else\n#define V 0\n#endif",
            "V",
        ),
        (
            "#define V 1\n#undef V\n#ifndef V\n#define V 8'0b10_1010\n#endif\n#if 0 && 1 / 0\n#error\n#endif",
            "V",
        ),
    ] {
        let text = value(macros, expression);
        for text in [text.clone(), format!("\u{feff}{}", text.replace('\n', "\r\n")), text.replace(' ', "\t")]
        {
            run(&text, "packet 0 0001\nexpect 0 2a01");
        }
    }
    let options = Options { defines: vec!["ON".into(), "V=3".into()], ..Options::default() };
    assert!(check_at(Path::new("t.p4"), &value("#if ON\n#define W V\n#endif", "W"), &options).0);
}

#[test]
fn values_convert_as_the_specification_says() {
    let program = |body: &str, condition: &str| {
        format!(
            "header_type t {{ fields {{ u : 8; s : 8 (signed); c : 8 (saturating); w : 16; }} }} header t h;
            parser start {{ extract(h); return ingress; }} action x() {{ {body}; }}
            table y {{ actions {{ x; }} default_action : x; }} control ingress {{ if ({condition}) {{ apply(y); }} }}"
        )
    };
    for (body, result) in [
        ("modify_field(h.w, h.s)", "f0 fe 10 fffe"),
        ("modify_field(h.w, h.u)", "f0 fe 10 00f0"),
        ("modify_field(h.c, h.w)", "f0 fe 34 1234"),
        ("modify_field(h.w, -1, 0xf0)", "f0 fe 10 12f4"),
        ("add(h.w, h.u, h.u)", "f0 fe 10 01e0"),
        ("add_to_field(h.c, h.w)", "f0 fe ff 1234"),
        ("add_to_field(h.c, h.s)", "f0 fe 0e 1234"),
        ("add_to_field(h.c, -17)", "f0 fe 00 1234"),
        ("shift_right(h.s, h.s, 1); shift_right(h.u, h.u, 1)", "78 ff 10 1234"),
        ("shift_right(h.u, h.w, 4)", "23 fe 10 1234"),
        ("max(h.w, h.s, h.c); swap(h.u, h.c)", "10 fe f0 0010"),
        ("funnel_shift_right(h.w, h.u, h.c, 4)", "f0 fe 10 0f01"),
    ] {
        run(&program(body, "true"), &format!("packet 0 f0 fe 10 1234\nexpect 0 {result}"));
    }
    for condition in [
        "h.s < 0",
        "h.s < h.u",
        "h.s == -2",
        "h.u + h.c == 0",
        "h.u + h.c == 0x100",
        "h.u == ~8'0x0f",
        "h.w & 0xff == 0x34",
        "not h.u < 3 and h.valid == 1",
    ] {
        run(&program("h.u = 1", condition), "packet 0 f0 fe 10 1234\nexpect 0 01");
        run(&program("h.u = 1", &format!("not ({condition})")), "packet 0 f0 fe 10 1234\nexpect 0 f0");
    }
}

#[test]
fn headers_leave_in_the_order_of_the_parse_graph() {
    let text = "header_type t { fields { x : 8; } } header t last; header t b; header t a; header t tags[3]; header t first;
        parser start { extract(first); return select(latest.x) { 0 : parse_last; 1 : parse_tag; 2 : parse_a; } }
        parser parse_tag { extract(tags[0]); return parse_a; }
        parser parse_a { extract(a); return select(latest.x) { 0 : parse_last; default : parse_b; } }
        parser parse_b { extract(b); return parse_a; }
        parser parse_last { extract(last); return ingress; }
        action fill() { add_header(b); add_header(a); push(tags, 2); a.x = 0xaa; b.x = 0xbb; tags[1].x = 1; }
        table y { actions { fill; } default_action : fill; } control ingress { apply(y); }";
    run(text, "packet 0 00 ee ff\nexpect 0 00 0001 aa bb ee ff $");
    run(&format!("{text}\n@pragma header_ordering b a"), "packet 0 00 ee ff\nexpect 0 00 0001 bb aa ee ff $");
}

#[test]
fn tofino_programs_steer_with_their_own_metadata() {
    let includes =
        ["constants", "intrinsic_metadata", "primitives", "stateful_alu_blackbox", "intrinsic_metadata"];
    let includes: String = includes.map(|name| format!("#include <tofino/{name}.p4>\n")).concat();
    let text = format!(
        "{includes}{BASE}action drop() {{ }} action kill() {{ drop(); }}
        action send(egress_port) {{ ig_intr_md_for_tm.ucast_egress_port = egress_port; h.a = ig_intr_md.ingress_port; }}
        action stamp() {{ modify_field(h.b, eg_intr_md.egress_port); }}
        @pragma stage 2
        table y {{ reads {{ h.a : exact; }} actions {{ send; drop; kill; }} }}
        table z {{ actions {{ stamp; }} default_action : stamp(); }}
        control ingress {{ apply(y); }} control egress {{ apply(z); }}"
    );
    let entries = "add y a:1 send(egress_port:137)\nadd y a:2 drop()\nadd y a:3 kill()\n";
    run(
        &text,
        &format!(
            "{entries}packet 7 01ff\nexpect 137 0789\npacket 7 02ff\nexpect 0 0200\npacket 0 03ff\ncheck_drops ingress == 1"
        ),
    );
}

#[test]
fn tofinos_drop_flag_holds_after_an_exit() {
    let text = format!(
        "#include <tofino/intrinsic_metadata.p4>\n{BASE}action x() {{ ig_intr_md_for_tm.drop_ctl = h.a; exit(); }}
        table y {{ actions {{ x; }} default_action : x; }} control ingress {{ apply(y); }}"
    );
    run(&text, "packet 0 0000\nexpect 0 0000\npacket 0 0100\ncheck_drops ingress == 1");
}

#[test]
fn a_select_masks_its_key_and_its_value_sets() {
    let text = "header_type t { fields { a : 8; } } header t h; parser_value_set set;
        parser start { extract(h); return select(h.a mask 0x7f) { set : one; set mask 0x0f : two; default : ingress; } }
        parser one { set_metadata(standard_metadata.egress_spec, 1); return ingress; }
        parser two { set_metadata(standard_metadata.egress_spec, 2); return ingress; } control ingress { }";
    run(text, "pvs_add set 5\npacket 0 85\nexpect 1 85\npacket 0 15\nexpect 2 15\npacket 0 16\nexpect 0 16");
}

#[test]
fn a_state_may_drop_past_the_handlers() {
    let text =
        "header_type t { fields { a : 8; } } header t h; parser_exception p4_pe_default { return ingress; }
        parser start { extract(h); return select(h.a) { 1 : parser_drop; 2 : unwanted; } }
        parser unwanted { parser_drop; } control ingress { }";
    run(text, "packet 0 01\npacket 0 02\npacket 0 03\nexpect 0 03\ncheck_drops parser_drop == 2");
}

#[test]
fn a_mask_may_fill_whole_bytes_as_in_bmv2() {
    let text = format!(
        "{BASE}table y {{ reads {{ standard_metadata.ingress_port : ternary; }} actions {{ no_op drop }} }}
        control ingress {{ apply(y); }}"
    );
    run(&text, "table_add y drop 1&&&0xffff => 1\npacket 1 0101\npacket 257 0202\nexpect 0 0202");
}

#[test]
fn a_comment_may_be_in_latin_1_and_an_include_beside_the_program() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("parts")).unwrap();
    fs::write(folder.path().join("parts/a.p4"), b"// caf\xe9\n#include \"parts/b.p4\"\n").unwrap();
    fs::write(folder.path().join("parts/b.p4"), [BASE, INGRESS].concat()).unwrap();
    let found = check_at(&folder.path().join("main.p4"), "#include \"parts/a.p4\"", &Options::default());
    assert_eq!(found, (true, String::new()));
}

#[test]
fn a_long_command_file_is_run_in_order_and_names_its_bad_line() {
    let text = format!(
        "{BASE}action x(v) {{ h.b = v; }} table y {{ reads {{ h.a : exact; }} actions {{ x; }} }} {INGRESS}"
    );
    let program = std::sync::Arc::new(compile(Path::new("t.p4"), &text, &Options::default()).0.unwrap());
    let mut switch = Controller::new(program.clone(), Evaluator::new(program, 0)).unwrap();
    let many = "table_add y x 1 => 2 # note\r\ntable_delete y 0\rtable_num_entries y\n\n".repeat(2000);
    assert_eq!(switch.batch(|batch| batch.script("f", &many)).unwrap(), "0\n".repeat(2000));
    let bad = format!("{many}table_add y x 1 => 2\ntable_add y x 256 => 2\n{many}");
    assert_eq!(
        switch.batch(|batch| batch.script("f", &bad)).unwrap_err(),
        "f:8002: h.a: 256 does not fit in 8 bits"
    );
    assert_eq!(switch.config().tables[0].count(), 0);
}

#[test]
fn what_real_programs_do_is_accepted() {
    let listed =
        |header: &str, body: &str| format!("action x({header}) {{ {body} }} table y {{ actions {{ x; }} }}");
    for text in [
        listed("h", "modify_field(h.a, h);"),
        listed("c", "count(c, c);") + "counter c { type : packets; instance_count : 2; min_width : 32; saturating; }",
        listed("", "inner(h, h.a, r);") + "action inner(g, f, cells) { add_header(g); register_read(f, cells, 0); } register r { layout : t; instance_count : 1; }",
        listed("in bit<4> v", "h.a = 8w0o17 + v; execute_meter(m, 0, h.b);") + "meter m { type : bytes; direct : y; result : h.a; }",
        listed("port", "recirculate(port); copy_header(s, z); h = m;") + "metadata t m; header t s[2]; header t z[2];",
        listed("", "register_write(r, 0, 1);") + "register r { instance_count : 1; } field_list l { h; } field_list_calculation c { input { l; } algorithm : crc16_custom; output_width : 16; }",
        "header_type jumbo { fields { a : 12000; } } header jumbo j; table bare { }".into(),
        "header_type long { fields { n : 16; rest : *; } length : n; max_length : 65535; } header long l;".into(),
        "action unlisted(field, list) { modify_field(field, 1); resubmit(list); }".into(),
        "header_type words { fields { bit<8> header; valid : 8; mask : 8; table : 8; int : 8 (signed); } } @name(\"w\") header words w;".into(),
        "header_type ragged { fields { a : 3; } } header ragged unused; header_type nothing { fields { } } header nothing n;".into(),
        "table y { reads { h : valid; h.a : valid; h.valid : ternary; h.b mask 0xf : lpm; } actions { drop; drop; } max_size : 0; };".into(),
    ] {
        let (compiles, printed) = check(&format!("{BASE}{INGRESS}{text}"));
        assert!(compiles, "{text}\n{printed}");
    }
}

#[test]
fn texts_that_would_take_for_ever_meet_a_limit() {
    let doubling =
        |first: &str, line: fn(usize) -> String| first.to_owned() + &(1..60).map(line).collect::<String>();
    let deep = |open: &str, close: &str| open.repeat(50_000) + "1" + &close.repeat(50_000);
    for text in [
        doubling("#define M0 x\n", |n| format!("#define M{n} M{0} M{0}\n", n - 1)) + "M59",
        doubling("#define M0\n", |n| format!("#define M{n} M{0} M{0}\n", n - 1)) + "M59",
        format!("#define F(x) x\n{}", deep("F(", ")")),
        doubling("action a0(x) { h.a = x; }", |n| format!("action a{n}(x) {{ a{0}(x); a{0}(x); }}", n - 1)),
        doubling("action a0(x) { h.a = x; }", |n| format!("action a{n}(x) {{ a{0}(x + x); }}", n - 1))
            + "action z() { a59(h.b); }",
        doubling("control c0 { }", |n| format!("control c{n} {{ c{0}(); c{0}(); }}", n - 1)),
        doubling("field_list l0 { h; }", |n| format!("field_list l{n} {{ l{0}; l{0}; }}", n - 1)),
        format!("action a() {{ h.a = {}; }}", deep("(", ")")),
        format!("action a() {{ h.a = {}; }}", deep("-", "+1")),
        format!("action a() {{ h.a = {}; }}", deep("", "+h.b")),
        format!("control c {{ {} }}", deep("if (true) {", "}")),
        (0..2000).map(|n| format!("control c{n} {{ c{}(); }}", n + 1)).collect::<String>()
            + "control c2000 { }",
    ] {
        let (compiles, printed) = check(&format!("{BASE}{INGRESS}{text}"));
        assert!(!compiles && printed.contains("limit"), "{text:.200}\n{printed:.2000}");
    }
    let folder = tempfile::tempdir().unwrap();
    let (path, text) = (folder.path().join("loop.p4"), "#include \"loop.p4\"\n#include \"loop.p4\"\n");
    fs::write(&path, text).unwrap();
    assert!(check_at(&path, text, &Options::default()).1.contains("limit"));
}

/// `INTERCROP_P4_MUTANTS` sets how many.
#[test]
fn no_mutation_of_a_program_panics() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../switch/tests/programs");
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|suffix| suffix == "p4"));
    paths.sort();
    let texts: Vec<_> = paths.iter().map(|path| fs::read_to_string(path).unwrap()).collect();
    let is_word = |c: &u8| c.is_ascii_alphanumeric() || *c == b'_';
    let split = |text: &str| -> Vec<String> {
        text.as_bytes()
            .chunk_by(|a, b| is_word(a) && is_word(b))
            .map(|word| String::from_utf8_lossy(word).into())
            .collect()
    };
    let odd = [
        "0",
        "-1",
        "4096",
        "65",
        "1 << 40",
        "*",
        "last",
        "next",
        "[0]",
        "[last]",
        "é",
        "\"",
        "/*",
        "\n#if ",
        "\n#define ",
        "##",
        "valid",
        "payload",
        "()",
    ];
    let (mut random, mut compiled) = (Rng::with_seed(1), 0);
    for _ in 0..std::env::var("INTERCROP_P4_MUTANTS").map_or(1000, |count| count.parse().unwrap()) {
        let mut words = split(&texts[random.usize(..texts.len())]);
        for _ in 0..random.usize(1..4) {
            let (at, from) = (random.usize(..words.len()), random.usize(..words.len()));
            let class =
                |word: &String| word.bytes().next().map(|first| (is_word(&first), first.is_ascii_digit()));
            match random.u8(..8) {
                0 => words[at].clear(),
                1 | 2 => words[at] = odd[random.usize(..odd.len())].into(),
                _ => {
                    words[at] = words
                        .iter()
                        .cycle()
                        .skip(from)
                        .find(|word| class(word) == class(&words[at]))
                        .unwrap()
                        .clone()
                }
            }
        }
        compiled += usize::from(check(&words.concat()).0);
    }
    assert!(compiled > 50, "only {compiled} mutants reached the back end");
}

#[test]
fn a_pasted_character_is_named_in_a_program_and_in_scripts() {
    let (_, said) = check(&format!("#include \u{201c}a.p4\u{201d}\n{BASE}{INGRESS}"));
    assert!(said.contains("the line has a curly quote, U+201C"), "{said}");

    let program = compile(Path::new("t.p4"), &[BASE, INGRESS].concat(), &Options::default()).0.unwrap();
    let program = std::sync::Arc::new(program);
    let mut switch = Controller::new(program.clone(), Evaluator::new(program, 0)).unwrap();
    let said = switch.batch(|batch| batch.script("f", "\nmc_mgrp_create\u{a0}1")).unwrap_err();
    assert!(said.starts_with("f:2: ") && said.ends_with("U+00A0: type a plain space"), "{said}");
    let said = stf::run(&mut switch, "f", "\u{1b}[32mwait").unwrap_err();
    assert!(said.ends_with("U+001B: delete it") && !said.contains('\u{1b}'), "{said}");
}
