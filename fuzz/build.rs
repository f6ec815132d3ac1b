fn main() {
    let includes = ["../crates/balance/bpf/logic", "../crates/datapath/bpf/include"];
    for path in includes.iter().chain(&["src/packet.c"]) {
        println!("cargo::rerun-if-changed={path}");
    }
    cc::Build::new()
        .file("src/packet.c")
        .includes(includes)
        .flags(["-fno-strict-aliasing", "-Wall", "-Werror", "-Wno-unknown-pragmas"])
        .compile("packet");
}
