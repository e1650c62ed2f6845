#!/bin/sh
# Becomes systemd, as PID 1 of the fresh namespaces that it is started in, on a root in memory.
# Usage: boot.sh FOLDER EXCHANGE LIBRARIES READ_ONLY_FOLDER...
#
# None of the host's units is on the unit path, and the kernel's settings are read-only.
set -eu
[ $$ = 1 ] || { echo "boot.sh must be PID 1 of its own namespaces" >&2; exit 1; }
folder=$1 exchange=$2 libraries=$3
shift 3

mount -t tmpfs -o mode=755 root "$folder/root"
cd "$folder/root"
mkdir -p dev etc exchange home old opt proc root run srv sys tmp units var/lib var/log var/tmp
chmod 1777 tmp var/tmp
chmod 700 root
ln -s ../run var/run
for path in /usr "$@"; do
    mkdir -p ".$path"
    mount --bind -o ro "$path" ".$path"
done
# Where they really lie may be hidden from a service, as /tmp and /home are.
mkdir libraries
mount --bind -o ro "$libraries" libraries
for name in bin lib lib64 sbin; do ln -s "usr/$name" "$name"; done
mount -t tmpfs -o mode=755 programs usr/local/bin
mount --bind "$exchange" exchange
mount --bind "$exchange/opt" opt

mount -t proc proc proc
mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t tmpfs -o mode=755 dev dev
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty dev/
mkdir dev/pts
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx
touch dev/console
mount --bind "$folder/console.log" dev/console

cp -a /etc/alternatives /etc/ld.so.cache /etc/os-release /etc/pam.d /etc/security etc/
mkdir -p etc/default etc/systemd
echo 'root:x:0:0::/root:/bin/sh' > etc/passwd
printf '%s\n' root:x:0: video:x:44: render:x:45: > etc/group
echo '127.0.0.1 localhost' > etc/hosts
printf '[Journal]\nReadKMsg=no\nAudit=\n' > etc/systemd/journald.conf
for target in sysinit basic sockets; do echo '[Unit]' > "units/$target.target"; done
printf '[Unit]\nWants=systemd-journald.service\n' > units/multi-user.target
cp /usr/lib/systemd/system/systemd-journald.service /usr/lib/systemd/system/systemd-journald.socket units/

pivot_root . old
cd /
umount -l /old
mount --make-rshared /  # credentials reach a service by propagation
exec setpriv --bounding-set -sys_boot,-sys_module,-sys_time,-sys_rawio \
    env -i container=peerd-test SYSTEMD_UNIT_PATH=/etc/systemd/system:/units \
    SYSTEMD_GENERATOR_PATH=/nowhere /usr/lib/systemd/systemd --unit=multi-user.target
