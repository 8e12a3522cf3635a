#!/usr/bin/env bash
# become_host.sh NAME FOLDER MEETING KEPT...: the first process of a host, in its new namespaces. FOLDER holds its
# project and its etc. /tmp, /run and /dev/shm are private, but for the KEPT folders, which hold the build.
# It ends when its input does, and the kernel then ends everything else on the host.
set -euo pipefail

hostname "$1"
ip link set lo up
mount -t tmpfs tmpfs /dev/shm
exec 3<"$2" 4<"$3" 5</tmp
mount -t tmpfs -o mode=755 tmpfs /run
mount -t tmpfs tmpfs /tmp

# show SOURCE TARGET: the source is named by a descriptor, since its path may be hidden by now.
show() { mount --no-canonicalize --bind "/proc/self/fd/$1" "$2"; }
mkdir /run/project /run/meeting
show 3/project /run/project
show 4 /run/meeting
for file in hosts passwd; do show "3/$file" "/etc/$file"; done
for folder in "${@:4}"; do
  if [[ $folder != /tmp/* ]]; then continue; fi
  mkdir -p "$folder"
  show "5/${folder#/tmp/}" "$folder"
done
exec 3<&- 4<&- 5<&-

echo ready
# While bash waits it reaps orphans, as an init does.
cat >/dev/null
exit 0
