#!/bin/sh
# Takes the package through an operator's life under real systemd, with every part inside the unit's sandbox.
# It installs things, so it runs only in the guest of `SYSTEMD=1 scripts/oldest-kernel.sh packaging/trial.sh PACKAGE`.
set -eu
systemctl -q is-active job.service || { echo "this is not the guest of scripts/oldest-kernel.sh" >&2; exit 2; }
# systemd empties /tmp.
package=/run/intercrop.deb
cp "$1" "$package"
trap '[ $? = 0 ] || { cat /run/peer.log; intercrop status; journalctl -u intercrop --no-pager; }' EXIT
# A container's image keeps packages from restarting their services, and drops their docs.
rm -f /usr/sbin/policy-rc.d /etc/dpkg/dpkg.cfg.d/docker*
# Indexing every manual takes many minutes under emulation.
rm -f /var/lib/man-db/auto-update
cd /

says() {
    words=$1
    shift
    "$@" 2>&1 | grep -q -- "$words"
}

await() {
    end=$(($(date +%s) + 150))
    while [ "$(date +%s)" -lt "$end" ]; do
        "$@" && return
        sleep 1
    done
    echo "waited in vain for: $*" >&2
    return 1
}

daemon() {
    systemctl show intercrop -P MainPID
}

has_new_daemon() {
    [ "$(daemon)" != "$1" ] && systemctl -q is-active intercrop
}

# Runs a command that must end in another daemon, with the peer none the wiser.
replaces_daemon() {
    old=$(daemon)
    "$@"
    await has_new_daemon "$old"
    says "weaving.*adopted" systemctl show intercrop -P StatusText
    await says "eth1: up" intercrop status
    [ "$(ip netns exec peer intercrop events --json --no-follow | grep -c '"state":"\(down\|waiting\)"')" = 0 ]
}

traces() {
    { ip link; tc filter show dev eth1 ingress; ip address; } | grep -ow 'bpf\|192.0.2.10\|icclk[0-9a-f]*' | cut -c-5 | sort -u | xargs
}

echo "== install"
dpkg -i "$package"
systemd-analyze verify --man=no intercrop.service
! systemctl -q is-active intercrop || exit 1

ip netns add peer
for port in eth1 eth2 eth3; do
    ip link add "$port" up type veth peer "$port" netns peer
    ip -n peer link set "$port" up
done
ip address add 10.0.1.1/24 dev eth1
ip -n peer address add 10.0.1.2/24 dev eth1
ip -n peer route add 192.0.2.10 via 10.0.1.1
# Emulation is slow, hence the timers.
weave='[weave]
links = ["eth1"]
tick = "50ms"
down-after = "30s"
deadline = "1h"'
printf '%s\ntime.root = true\n' "$weave" >/run/peer.toml
ip netns exec peer intercrop run /run/peer.toml >/run/peer.log 2>&1 &

cp /usr/share/doc/intercrop/examples/p4r/* /etc/intercrop/
(umask 077 && head -c 24 /dev/urandom | base64 >/etc/intercrop/snapshot.key)
printf '#!/bin/sh\necho "hook: $INTERCROP_LINK $INTERCROP_STATE"\n' >/etc/intercrop/hook
chmod +x /etc/intercrop/hook
cat >/etc/intercrop/intercrop.toml <<CONFIG
[daemon]
metrics = true
hook = "hook"
group = "adm"
$weave
clock-cpu = 0
dormant = true
time = { chrony-socket = "/run/chrony.intercrop.sock", chrony-max-bound = "1s" }
[balancer]
backends = ["10.0.1.1"]
[[balancer.service]]
vip = "192.0.2.10"
port = 80
[member]
vip = ["192.0.2.10"]
gateways = ["10.0.1.0/24"]
[snapshot]
key-file = "snapshot.key"
vip = "192.0.2.10"
gateways = ["10.0.1.1"]
hosts = ["10.0.1.1"]
count-ports = 80
[p4]
program = "flood.p4r"
ports = { 1 = "eth2", 2 = "eth3" }
pace = "1%"
realtime = true
reaction-timeout = "60s"
CONFIG
python3 -m http.server 80 -d /usr/share/intercrop >/dev/null 2>&1 &
printf 'refclock SOCK /run/chrony.intercrop.sock refid ICRP poll 0\ncmdport 0\npidfile /run/chronyd.pid\n' >/run/chrony.conf
chronyd -x -u nobody -f /run/chrony.conf

echo "== start"
intercrop check /etc/intercrop/intercrop.toml >/dev/null
systemctl enable --now intercrop
await says "eth1: up" intercrop status
await says "hook: eth1 up" journalctl -u intercrop
await says '"sent_samples": *[1-9]' intercrop status --json
await says "alert:" ip netns exec peer /busybox wget -qO- http://192.0.2.10/alerts.yml
says "^intercrop_link" /busybox wget -qO- http://127.0.0.1:9885/metrics
intercrop snapshot take

echo "== reload"
sed -i 's/^port = 80/port = [80, 81]/' /etc/intercrop/intercrop.toml
systemctl reload intercrop
says 192.0.2.10:81 intercrop status
echo "misspelt = 1" >>/etc/intercrop/intercrop.toml
! systemctl reload intercrop || exit 1
systemctl -q is-active intercrop
sed -i '$d' /etc/intercrop/intercrop.toml

echo "== restart"
replaces_daemon systemctl restart intercrop
# The rest of the restarts need not wait for clang.
sed -i '/^\[p4\]/,$d' /etc/intercrop/intercrop.toml
echo "== crash"
replaces_daemon kill -KILL "$(daemon)"
echo "== freeze"
replaces_daemon kill -STOP "$(daemon)"
says "Watchdog timeout" journalctl -u intercrop
echo "== upgrade"
replaces_daemon dpkg -i "$package"

echo "== stop"
[ "$(traces)" = "192.0 bpf icclk" ]
systemctl stop intercrop
await says "planned stop" ip netns exec peer intercrop status
[ -z "$(traces)" ]

echo "== remove, after a crash"
mkdir /run/systemd/system/intercrop.service.d
printf '[Service]\nRestart=no\n' >/run/systemd/system/intercrop.service.d/stay-dead.conf
systemctl daemon-reload
systemctl start intercrop
kill -KILL "$(daemon)"
await systemctl -q is-failed intercrop
[ -n "$(traces)" ]
dpkg --purge intercrop
[ -z "$(traces)" ]
echo "The package has passed."
