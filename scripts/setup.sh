#!/bin/sh
# Installs what is missing to build and run, and does nothing when all is there.
# With `test`, `lint`, `bench`, `ns3` or `kernels`, also what those need.
set -eu
. "$(dirname "$0")/common.sh"

packages="build-essential pkg-config ca-certificates clang-19 libclang1-19 libelf-dev zlib1g-dev"
packages="$packages iproute2 iputils-ping nftables iptables ethtool python3"

is_installed() {
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null)" = installed ]
}

as_root() {
    "$(dirname "$0")/as-root.sh" "$@"
}

install() {
    missing=
    for package in "$@"; do
        is_installed "$package" || missing="$missing $package"
    done
    [ -n "$missing" ] || return 0
    if ! can_be_root; then
        echo "cannot install without root or sudo; ask for: apt-get install$missing" >&2
        return 1
    fi
    echo "Installing$missing" >&2
    as_root apt-get update -q || echo "Some package lists could not be updated; trying those at hand." >&2
    # shellcheck disable=SC2086 # one word for each package
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends $missing
}

rustup() {
    in_rust_env rustup "$@"
}

install_rust() {
    with_rust true 2>/dev/null && return
    # Beside the user's default toolchain, which stays the default.
    if rustup --version >/dev/null 2>&1; then
        rustup toolchain install "$RUST_VERSION" --profile minimal --no-self-update && return
    fi
    install rustc-web cargo-web
    with_rust true
}

install_linters() {
    with_rust sh -c 'cargo fmt --version && cargo clippy --version' >/dev/null 2>&1 && return
    if [ "$(with_rust rustc --print sysroot)" = /usr ]; then
        install rustfmt-web rust-web-clippy
    else
        with_rust rustup component add rustfmt clippy
    fi
}

# Debian 12 has no ruff. The versions are fixed, since each release finds new faults.
install_python_linters() {
    linters="ruff==0.17.8 mypy==2.5.0" venv=$TOOLS/python
    [ "$(cat "$venv/installed" 2>/dev/null)" = "$linters" ] && "$venv/bin/mypy" --version >/dev/null 2>&1 && return
    python3 -c 'import ensurepip' 2>/dev/null || install python3-venv
    echo "Installing $linters in $venv" >&2
    as_builder python3 -m venv --clear "$venv"
    # shellcheck disable=SC2086 # one word for each package
    as_builder "$venv/bin/pip" install -q --no-compile --disable-pip-version-check $linters
    echo "$linters" | as_builder tee "$venv/installed" >/dev/null
}

# The benchmark makes a cluster of its own, so Debian's is not left running.
install_postgresql() {
    ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 && return
    install postgresql
    if [ -d /run/systemd/system ]; then
        as_root systemctl disable --now postgresql
    fi
}

# Debian starts a package's daemon, and a routing daemon is not wanted outside the lab.
install_bird() {
    command -v bird >/dev/null && return
    install bird2
    if [ -d /run/systemd/system ]; then
        as_root systemctl disable --now bird
    fi
}

# Installing a time daemon would replace the machine's own and start steering its clock, and a web server would take port 80.
# So only its libraries are installed, and the package is unpacked beside the build.
unpack() {
    command -v "$1" >/dev/null || unpack_package "$2"
}

unpack_package() {
    wanted=$1
    echo "Unpacking $wanted in $TOOLS; it is not installed" >&2
    as_builder mkdir -p "$TOOLS"
    download() {
        as_builder env -C "$TOOLS" apt-get download -q "$wanted"
    }
    download || { as_root apt-get update -q && download; } || return
    for archive in "$TOOLS/$wanted"_*.deb; do
        # shellcheck disable=SC2046 # one word for each package
        install $(dpkg-deb -f "$archive" Depends | tr , '\n' | sed -n 's/^ *\(lib[^ :]*\).*/\1/p') &&
            as_builder dpkg-deb -x "$archive" "$TOOLS" && rm "$archive" || return
    done
}

unpack_test_peers() {
    install strace tmux curl && unpack chronyd chrony && unpack nginx nginx && unpack bird bird2 && unpack promtool prometheus &&
        { [ -x "$TOOLS/usr/lib/frr/zebra" ] || unpack_package frr; }
}

unpack_oldest_kernel() {
    install qemu-system-x86 kmod systemd
    unpack chronyd chrony
    [ -x "$TOOLS/bin/busybox" ] || unpack_package busybox-static
    ls "$TOOLS"/lib/modules/6.1.*/modules.dep >/dev/null 2>&1 && return
    image=$(apt-cache depends linux-image-amd64 | sed -n 's/.*Depends: \(linux-image-6\.1\..*\)/\1/p' | head -n 1)
    [ -n "$image" ] || { echo "this machine's package lists have no Linux 6.1, as Debian 12's do" >&2; return 1; }
    unpack_package "$image"
    as_builder depmod -b "$TOOLS" "${image#linux-image-}"
}

if ! command -v apt-get >/dev/null; then
    echo "This is not Debian, so nothing is installed. You need Rust $RUST_VERSION and your equivalents of: $packages" >&2
    echo "The tests also run strace, tmux, chronyd, nginx, bird, FRR and Prometheus, and the benchmarks ptp4l, haproxy, wrk, PostgreSQL and ns-3." >&2
    [ "${1:-}" != lint ] || install_python_linters
    exit 0
fi
# Without root, go on all the same: the user may have the tools from elsewhere.
# shellcheck disable=SC2086 # one word for each package
install $packages || ! can_be_root
install_rust
case ${1:-} in
lint) install_linters; install_python_linters ;;
test) unpack_test_peers || ! can_be_root ;;
ns3) install libns3-dev ;;
kernels) unpack_oldest_kernel ;;
bench) install_bird; install_postgresql; unpack ptp4l linuxptp; unpack nginx nginx; unpack haproxy haproxy; unpack wrk wrk ;;
esac
