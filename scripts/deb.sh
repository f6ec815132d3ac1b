#!/bin/sh
# Packs a built binary as a Debian package: deb.sh BINARY FOLDER. Build it on the oldest Debian that it is for.
set -eu
binary=$(realpath "$1") out=$(realpath "$2")
cd "$(dirname "$0")/.."
umask 022
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root
share=$root/usr/share
doc=$share/doc/intercrop

install -D -s "$binary" "$root/usr/bin/intercrop"
install -D -m 644 packaging/intercrop.toml "$root/etc/intercrop/intercrop.toml"
install -D -m 644 packaging/intercrop.service "$root/lib/systemd/system/intercrop.service"
install -D -m 644 -t "$share/intercrop" packaging/alerts.yml packaging/grafana.json
install -D -m 644 -t "$doc" README.md LICENSE-MIT LICENSE-APACHE
install -m 644 LICENSE-MIT "$doc/copyright"
cp -r --no-preserve=mode docs examples "$doc/"
# The sources that the docs link to, the member library's header among them.
sed -n 's,.*](\.\./\(crates/[^)#]*\).*,\1,p' docs/*.md | xargs cp --parents --no-preserve=mode -t "$doc"
ln -s ../../intercrop "$doc/packaging"
chmod 755 "$doc/examples/bird-hook.sh"
mkdir -p "$share/man/man1" "$share/bash-completion/completions" "$share/zsh/vendor-completions" "$share/fish/vendor_completions.d"
"$binary" man-pages "$share/man/man1"
gzip -9n "$share"/man/man1/*
"$binary" completions bash >"$share/bash-completion/completions/intercrop"
"$binary" completions zsh >"$share/zsh/vendor-completions/_intercrop"
"$binary" completions fish >"$share/fish/vendor_completions.d/intercrop.fish"

# dpkg-shlibdeps wants to be in a source package.
mkdir "$work/debian" && : >"$work/debian/control"
libraries=$(cd "$work" && dpkg-shlibdeps -O root/usr/bin/intercrop 2>/dev/null | sed 's/^shlibs:Depends=//')
version=$("$binary" --version | cut -d' ' -f2)
architecture=$(dpkg --print-architecture)
install -D -t "$root/DEBIAN" packaging/postinst packaging/prerm packaging/postrm
echo /etc/intercrop/intercrop.toml >"$root/DEBIAN/conffiles"
cat >"$root/DEBIAN/control" <<CONTROL
Package: intercrop
Version: $version
Architecture: $architecture
Maintainer: The intercrop developers <root@localhost>
Installed-Size: $(du -sk "$root" | cut -f1)
Depends: ${libraries:?dpkg-shlibdeps found no libraries}, iproute2
Suggests: clang-19, python3
Section: net
Priority: optional
Description: millisecond failover, load balancer and P4 switch in eBPF
 intercrop fills the gaps on a router's links with tiny frames, which give
 fast failover, exact loss counts and synchronised clocks. It is also a
 layer-4 load balancer that takes consistent snapshots, a P4 switch, a lab of
 network namespaces and a simulator.
CONTROL
(cd "$root" && find usr lib -type f -exec md5sum {} + >DEBIAN/md5sums)
package=$out/intercrop_${version}_$architecture.deb
dpkg-deb --root-owner-group -Zgzip --build "$root" "$package" >/dev/null
echo "$package"
