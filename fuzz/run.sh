#!/bin/sh
# run.sh SECONDS [TARGET...]: fuzzes each target for that long. What it learns and finds stays in target/fuzz.
set -eu
. "$(dirname "$0")/../scripts/common.sh"
cd "$(dirname "$0")/.."
seconds=$1 work=$PWD/target/fuzz
shift
[ $# -gt 0 ] || set -- $(ls fuzz/targets | sed 's/\.rs$//')

[ -x "$TOOLS/bin/cargo-fuzz" ] || with_rust cargo install --locked --debug --version 0.13.2 --root "$TOOLS" cargo-fuzz
with_rust env CC="$PWD/fuzz/cc.sh" CARGO_PROFILE_DEV_OPT_LEVEL=1 CARGO_PROFILE_DEV_DEBUG=false CARGO_INCREMENTAL=0 \
    "$TOOLS/bin/cargo-fuzz" build --dev --features libfuzzer --sanitizer none --target-dir "$work"

# The project's own files are the first inputs.
samples() {
    case $1 in
    p4) ls examples/*/*.p4 examples/*/*.p4r ;;
    stf) ls examples/p4/*.stf ;;
    commands) ls examples/*/*.commands ;;
    config) ls examples/*.toml examples/lab/*.toml crates/lab/scenarios/*.toml ;;
    scenario) ls crates/sim/scenarios/*.toml crates/lab/scenarios/*.toml ;;
    esac
    find fuzz/samples -path "*/$1/*"
}

failed=
for target; do
    seeds=$(samples "$target" | paste -sd,)
    as_builder mkdir -p "$work/corpus/$target" "$work/finds"
    as_builder nice -n 19 "$work"/*/debug/"$target" "$work/corpus/$target" ${seeds:+"-seed_inputs=$seeds"} \
        -max_total_time="$seconds" -timeout=20 -max_len=8192 -len_control=0 -artifact_prefix="$work/finds/$target-" 2>&1 |
        as_builder tee "$work/$target.log" | grep -E "DONE|panicked|ERROR|written to|^skipped" | sed "s/^/$target: /"
    grep -q DONE "$work/$target.log" || failed="$failed $target"
done
[ -z "$failed" ] || { echo "failed:$failed; their logs are in $work" >&2; exit 1; }
