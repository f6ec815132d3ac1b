#!/bin/sh
# Runs a program as root on Debian 12's own kernel, under qemu. Also a runner for cargo's tests.
# The guest sees this machine's files but cannot change them, and has no network card. It needs no root here.
# With SYSTEMD=1, systemd is the guest's first process.
set -eu
. "$(dirname "$0")/common.sh"

kernel=$(ls "$TOOLS"/boot/vmlinuz-6.1.* 2>/dev/null | tail -n 1)
[ -n "$kernel" ] || { echo "Linux 6.1 is not unpacked: run \`scripts/setup.sh kernels\`" >&2; exit 1; }
release=${kernel##*/vmlinuz-}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 130' INT TERM

quoted() {
    for word in "$@"; do
        printf "'%s' " "$(printf %s "$word" | sed "s/'/'\\\\''/g")"
    done
}

mkdir -p "$work/initrd/bin" "$work/initrd/modules"
cp "$TOOLS/bin/busybox" "$work/initrd/bin/"
for module in virtio_pci 9pnet_virtio 9p overlay; do
    modprobe -d "$TOOLS" -S "$release" --show-depends "$module"
done | awk '$1 == "insmod" && !seen[$2]++ { print $2 }' >"$work/needed"
xargs -d '\n' cp -t "$work/initrd/modules" <"$work/needed"

cat >"$work/initrd/job" <<JOB
if [ "${SYSTEMD:-}" != 1 ]; then
    mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs dev /dev; mount -t tmpfs run /run
    mkdir -p /dev/shm; mount -t tmpfs shm /dev/shm; ln -sfn /proc/self/fd /dev/fd
fi
mkdir -p /lib/modules; ln -sfn $(quoted "$TOOLS/lib/modules/$release") /lib/modules/
ip link set lo up
cd $(quoted "$PWD") && env $(quoted "PATH=$PATH" INTERCROP_REQUIRE_ROOT=1 "$@")
echo \$? >/dev/ttyS1
JOB
cat >"$work/initrd/job.service" <<UNIT
[Unit]
DefaultDependencies=no
Wants=systemd-journald.service
After=systemd-journald.service
[Service]
ExecStart=/bin/sh -c '/bin/sh /job 2>&1 | cat >/dev/ttyS0; /busybox poweroff -f'
UNIT
if [ "${SYSTEMD:-}" = 1 ]; then
    first="/lib/systemd/systemd --unit=job.service --show-status=no --log-level=warning"
else
    first="/bin/sh -c '/bin/sh /job | cat; /busybox poweroff -f'"
fi
cat >"$work/initrd/init" <<INIT
#!/bin/busybox sh
/bin/busybox --install -s /bin
for module in $(sed 's,.*/,,' "$work/needed" | xargs); do insmod "/modules/\$module"; done
mkdir /host /changes /guest
mount -t 9p -o trans=virtio,ro,cache=loose,msize=524288 host /host
mount -t tmpfs changes /changes && mkdir /changes/files /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/files,workdir=/changes/work guest /guest
cp /job /bin/busybox /guest/
# Neither this machine's disks nor its services are the guest's.
rm -rf /guest/etc/fstab /guest/etc/systemd/system
mkdir -p /guest/etc/systemd/system && cp /job.service /guest/etc/systemd/system/
exec switch_root /guest $first
INIT
chmod +x "$work/initrd/init"
(cd "$work/initrd" && find . | "$TOOLS/bin/busybox" cpio -o -H newc 2>/dev/null) >"$work/initrd.cpio"

accelerator=${ACCELERATOR:-tcg}
timeout --foreground 1h qemu-system-x86_64 -accel "$accelerator" -cpu max -smp 2 -m 4G -nodefaults -display none -no-reboot \
    -serial stdio -serial "file:$work/status" -kernel "$kernel" -initrd "$work/initrd.cpio" \
    -append 'console=ttyS0 quiet loglevel=2 panic=-1 mitigations=off' \
    -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap </dev/null
status=$(tr -dc 0-9 <"$work/status")
[ -n "$status" ] || { echo "the guest ended before $1 did" >&2; exit 1; }
exit "$status"
